"""The student: a latent tree, which learns from the teacher and becomes the circuit."""
