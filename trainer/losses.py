"""The losses, unreduced: batched tensors in, [B] out. The learner and the scorer both call these."""

from torch import Tensor


def chosen(q: Tensor, action: Tensor) -> Tensor:
    """Q(s, a): [B, A], [B] -> [B]"""
    return q.gather(1, action[:, None].long())[:, 0]


def td_loss(
    q: Tensor, action: Tensor, n_step_return: Tensor, discount: Tensor, next_q: Tensor, next_target_q: Tensor
) -> Tensor:
    """Thesis Eq. 3, with n steps: the online network picks the next action and the target network values it.

    q, next_q, next_target_q: [B, A]. action, n_step_return, discount: [B]. No derivative flows through the target.
    """
    target = n_step_return + discount * chosen(next_target_q, next_q.argmax(1))
    return (chosen(q, action) - target.detach()).square()


def margin_loss(q: Tensor, action: Tensor, margin: float) -> Tensor:
    """Thesis §4.1: max over a′ of Q(s, a′) + l(a, a′), less Q(s, a). q: [B, A]. action: [B]."""
    penalty = q.new_full(q.shape, margin).scatter(1, action[:, None].long(), 0.0)
    return (q + penalty).amax(1) - chosen(q, action)


def advice_loss(q: Tensor, action: Tensor, value: Tensor) -> Tensor:
    """ARM Eq. 1: (v_T − Q(s, a))². q: [B, A]. action, value: [B]."""
    return (value - chosen(q, action)).square()


def label_loss(q: Tensor, teacher_q: Tensor) -> Tensor:
    """The squared error to the teacher's Q-values, averaged over actions. Both [B, A]."""
    return (q - teacher_q).square().mean(1)


def kl_loss(q: Tensor, teacher_q: Tensor, temperature: float) -> Tensor:
    """KL(teacher ‖ student) between the softmax policies at a temperature. Both [B, A]."""
    teacher, student = (teacher_q / temperature).log_softmax(1), (q / temperature).log_softmax(1)
    return (teacher.exp() * (teacher - student)).sum(1)
