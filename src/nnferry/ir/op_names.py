"""The names of ops and of their attributes. To the type checker they are literals: see the generated op_names.pyi."""

OpName = str
AttributeName = str
