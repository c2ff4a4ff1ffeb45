"""What each method does, for a reader who has only the report."""

METHOD_MEANINGS = {
    "none": "learns with no teacher",
    "zpd": "also learns from steps drawn evenly from its stage's windows",
    "progress": "also learns from steps drawn from its stage's windows by their progress scores",
    "signed": "draws its stage's steps by the size of their progress scores, and unlearns the negative ones",
    "shuffled": "draws its stage's steps by progress scores that have been shuffled",
    "best": "also learns from the strongest teacher's last window, whatever its own level",
    "random": "also learns from the windows of stages picked at random",
    "advice": "has a teacher choose some of its actions",
    "arm": "has a teacher choose some of its actions, and keeps learning from the teacher's values for them",
    "dqfd": "learns from the strongest teacher's last window, first offline and then while it plays",
    "qdagger": "imitates the labeller, first offline and then on its own steps",
    "tutor": "imitates the labeller on the teachers' steps, first offline and then while it plays",
}
