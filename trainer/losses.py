"""The losses, unreduced: batched tensors in, [B] out. The learner and the scorer both call these."""

from torch import Tensor
from torch.nn import functional as F


def chosen(q: Tensor, action: Tensor) -> Tensor:
    """Q(s, a): [B, A], [B] -> [B]"""
    return q.gather(1, action[:, None].long())[:, 0]


def td_target(n_step_return: Tensor, discount: Tensor, next_q: Tensor, next_target_q: Tensor) -> Tensor:
    """Thesis Eq. 3's target, with n steps: the online network picks the next action and the target network values it.

    n_step_return, discount: [B]. next_q, next_target_q: [B, A].
    """
    return n_step_return + discount * chosen(next_target_q, next_q.argmax(1))


def td_loss(q: Tensor, action: Tensor, target: Tensor) -> Tensor:
    """Thesis Eq. 3; with the teacher's value as the target, ARM's Eq. 1. No derivative flows through the target.

    q: [B, A]. action, target: [B].
    """
    return F.mse_loss(chosen(q, action), target.detach().to(q.dtype), reduction="none")


def margin_loss(q: Tensor, action: Tensor, margin: float) -> Tensor:
    """Thesis §4.1: max over a′ of Q(s, a′) + l(a, a′), less Q(s, a). q: [B, A]. action: [B]."""
    penalty = q.new_full(q.shape, margin).scatter(1, action[:, None].long(), 0.0)
    return (q + penalty).amax(1) - chosen(q, action)


def label_loss(q: Tensor, teacher_q: Tensor) -> Tensor:
    """The squared error to the teacher's Q-values, averaged over actions. Both [B, A]."""
    return (q - teacher_q).square().mean(1)


def kl_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """KL(teacher ‖ student) between two softmax policies. Both [B, A]."""
    teacher = teacher_logits.log_softmax(1)
    return (teacher.exp() * (teacher - logits.log_softmax(1))).sum(1)
