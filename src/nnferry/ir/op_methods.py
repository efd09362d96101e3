"""The base of `Builder`. The generated op_methods.pyi gives it a typed method for each op, at no cost to start-up."""


class OpMethods:
    pass
