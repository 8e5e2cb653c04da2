"""Learners whose models can be read: a C4.5 tree, and the ordered rules of PART and RIPPER."""
