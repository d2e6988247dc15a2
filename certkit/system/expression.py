"""The grammar of expressions.

sum     = product (("+" | "-") product)*
product = signed (("*" | "/") signed)*
signed  = ("+" | "-") signed | atom raised? ("^" signed)?
atom    = number | name | name "(" sum ("," sum)* ")" | "y" "[" number "]" | "(" sum ")"
"""

from itertools import pairwise

from certkit.errors import InputError
from certkit.graph import Node
from certkit.system.names import quoted
from certkit.system.scope import Scope
from certkit.system.tokens import DASHES, DOTS, Token, exact_number, tokenize

MAX_NESTING = 100
MAX_OUTPUTS = 10_000

_REMEDIES = {
    ",": "write decimals with a point",
    ".": "write sin(x) and x^2, with no module and no dotted operator",
    "=": "give the right-hand side alone",
    "[": "group with round brackets; only y, in the [policy] action, has entries",
    "{": "group with round brackets",
    "|": "write abs(...)",
    ")": "check the brackets",
    "raised": "write this power with ^ and brackets",
    "\u221a": "write sqrt(...)",
    "\u00b0": "write angles in radians, such as 30*pi/180",
    **dict.fromkeys("<>?", "write conditions with min, max, abs or sign"),
}


def parse_expression(expression: str, scope: Scope, outputs: Node | None = None) -> Node:
    """A scalar graph. `y[i]` stands for an entry of `outputs`, where that is given."""
    if scope.refuses_ambiguity:
        refuse_ambiguous(expression)
    return _Parser(expression, scope, outputs).parse()


def refuse_ambiguous(expression: str) -> None:
    """Refuses signs between numbers that print uses in two ways, and that the parser reads as operators.

    It is for text that a user typed. A stored certificate keeps the meaning that it was proved with.
    """
    tokens = [Token("end", "", 0), *tokenize(expression), Token("end", "", 0)]
    for before, left, sign, right, after in zip(*(tokens[skip:] for skip in range(5)), strict=False):
        if sign.kind not in ("*", "-") or not left.kind == right.kind == "number":
            continue
        typed, place = expression[sign.start], f"at character {sign.start + 1} is ambiguous"
        if typed in DOTS and left.text.isdigit() and "." not in right.text:
            raise InputError(f"{typed!r} {place}; write . for a decimal point, or * for a product")
        spaced = expression[sign.start - 1].isspace() and expression[sign.start + 1].isspace()
        alone = before.kind in ("end", "(", ",", "+", "-") and after.kind in ("end", ")", ",")
        if typed in DASHES and (alone or not spaced):
            raise InputError(f"{typed!r} {place}; write - for a difference, or [low, high] for a range")


def names_in(expression: str) -> list[str]:
    """The names whose values the expression needs."""
    pairs = pairwise(tokenize(expression))
    return [token.text for token, after in pairs if token.kind == "name" and after.kind not in ("(", "[")]


def outputs_in(expression: str) -> int:
    """How many entries `y` must have for this expression."""
    pairs = pairwise(tokenize(expression))
    return max((_index(token) + 1 for before, token in pairs if before.kind == "["), default=0)


def _index(token: Token) -> int:
    digits = token.kind == "number" and token.text.isdigit() and len(token.text) < 10
    if not digits or int(token.text) >= MAX_OUTPUTS:
        raise InputError(f"an index must be a whole number from 0 to {MAX_OUTPUTS - 1:,}; write y[0]")
    return int(token.text)


class _Parser:
    def __init__(self, expression: str, scope: Scope, outputs: Node | None) -> None:
        self.scope, self.outputs = scope, outputs
        self.tokens = tokenize(expression)
        self.previous = self.next = next(self.tokens)
        self.depth = 0

    def parse(self) -> Node:
        node = self.sum()
        self.expect("end")
        return node

    def accept(self, *kinds: str) -> Token | None:
        if self.next.kind not in kinds:
            return None
        self.previous, self.next = self.next, next(self.tokens, self.next)
        return self.previous

    def expect(self, kind: str) -> None:
        if self.accept(kind):
            return
        if self.next.kind == "end":
            raise InputError(f"a bracket is not closed; add {kind!r}")
        if self.next.kind in ("number", "name", "("):
            left, right = self.previous.text, self.next.text
            raise InputError(
                f"no operator between {quoted(left)} and {quoted(right)} at character {self.next.start + 1}; "
                "write * for a product"
            )
        raise self.unexpected()

    def unexpected(self) -> InputError:
        if self.next.kind == "end":
            return InputError("the expression is empty or ends early; complete it")
        remedy = _REMEDIES.get(self.next.kind, "use numbers, names, functions and + - * / ^")
        return InputError(f"unexpected {self.next.text!r} at character {self.next.start + 1}; {remedy}")

    def sum(self) -> Node:
        node = self.product()
        while token := self.accept("+", "-"):
            node = self.scope.combine(token.kind, node, self.product())
        return node

    def product(self) -> Node:
        node = self.signed()
        while token := self.accept("*", "/"):
            node = self.scope.combine(token.kind, node, self.signed())
        return node

    def signed(self) -> Node:
        if self.depth > MAX_NESTING:
            raise InputError(f"nested more than {MAX_NESTING} deep; name some parts under [definitions]")
        self.depth += 1
        if token := self.accept("+", "-"):
            node = self.signed() if token.kind == "+" else self.scope.negate(self.signed())
        else:
            node = self.atom()
            if raised := self.accept("raised"):
                node = self.scope.power(node, self.scope.number(exact_number(raised.text)))
            if self.accept("^"):
                node = self.scope.power(node, self.signed())
        self.depth -= 1
        return node

    def atom(self) -> Node:
        token = self.accept("number", "name", "(")
        if token is None:
            raise self.unexpected()
        if token.kind == "number":
            return self.scope.number(exact_number(token.text))
        if token.kind == "name":
            return self.named(token.text)
        node = self.sum()
        self.expect(")")
        return node

    def named(self, name: str) -> Node:
        if self.accept("("):
            arguments = [self.sum()]
            decimal_comma = False
            while (before := self.previous) and (comma := self.accept(",")):
                decimal_comma |= (
                    before.kind == self.next.kind == "number" and self.next.start == comma.start + 1
                )
                arguments.append(self.sum())
            self.expect(")")
            # Other functions notice an argument too many.
            if decimal_comma and name in ("min", "max") and len(arguments) > 2:
                raise InputError(
                    f"a comma between digits in {name}(...) is ambiguous; write decimals with a point, "
                    "and a space between arguments"
                )
            return self.scope.call(name, arguments)
        if name == "y" and self.outputs and self.accept("["):
            index = _index(self.next)
            self.expect("number")
            self.expect("]")
            return self.outputs[index]
        if self.next.kind in (".", "["):
            raise self.unexpected()
        return self.scope.lookup(name)
