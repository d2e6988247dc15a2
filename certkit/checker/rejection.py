"""How the checker says no."""


class RejectedError(Exception):
    """The proof does not establish its claim. The message says why."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise RejectedError(otherwise)
