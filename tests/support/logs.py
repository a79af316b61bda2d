import logging


class Broken(logging.Handler):
    def emit(self, record):
        raise OSError("The log server is away.")
