"""Finds the mutants of a C file, and writes the file again with a switch for each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter_c
from tree_sitter import Language, Node, Parser

BOUNDARIES = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
COMPARISONS = {*BOUNDARIES, "==", "!="}
HINTS = ("VRK_LIKELY", "VRK_UNLIKELY")
ASSERTION = re.compile(r"VRK_ASSERT\w*|VRK_IF_CHECKED|(_Static_|static_)?assert|\w+_assert_\w+")
# Leaving one of these out only deadlocks or races, which says nothing about the rules of reuse.
LOCKING = re.compile(r"\w+_(un)?lock|vrk_lock_(acquire|release)")
# The parser sees no macro's definition, and would take these for types.
DECORATION = re.compile(rb"^(?:static )?(VRK_[A-Z_]+(?:\([\d, ]+\))?)(?=\s+[a-z])", re.MULTILINE)
CONSTANT_PARTS = ("sizeof_expression", "array_declarator", "enum_specifier", "subscript_designator")
LOOPS = ("for_statement", "while_statement", "do_statement")
BOTH = frozenset({True, False})


@dataclass(frozen=True)
class Mutant:
    number: int
    file: str
    line: int
    name: str  # it holds no line number
    is_statement: bool


def operator(node: Node) -> str:
    sign = node.child_by_field_name("operator")
    return "" if sign is None else str(sign.type)


def field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child is not None, f"{node.type} has no {name}"
    return child


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


class Source:
    """A file and its mutants, numbered from `first`. Only code that matches `topic` is mutated."""

    def __init__(self, file: str, code: bytes, topic: str, first: int) -> None:
        self.mutants: list[Mutant] = []
        self._file, self._code, self._topic, self._first = file, code, re.compile(topic), first
        self._function = ""
        self._names: Counter[str] = Counter()
        self._around: dict[int, list[tuple[str, str]]] = {}  # by node, innermost first
        self._instead: dict[int, str] = {}
        plain = DECORATION.sub(lambda found: found[0].replace(found[1], b" " * len(found[1])), code)
        self._root = Parser(Language(tree_sitter_c.language())).parse(plain).root_node
        self._visit(self._root)

    def switched(self) -> bytes:
        """The code with every mutant in it, on the lines that it had."""
        return self._code[: self._root.start_byte] + self._render(self._root)

    def _render(self, node: Node) -> bytes:
        if node.id in self._instead:
            return self._instead[node.id].encode()
        text, done = b"", node.start_byte
        for child in node.children:
            text += self._code[done : child.start_byte] + self._render(child)
            done = child.end_byte
        text += self._code[done : node.end_byte]
        for before, after in self._around.get(node.id, []):
            text = before.encode() + text + after.encode()
        return text

    def _text(self, node: Node) -> str:
        return " ".join(self._code[node.start_byte : node.end_byte].decode().split())

    def _callee(self, node: Node) -> str:
        return self._text(field(node, "function")) if node.type == "call_expression" else ""

    def _add(self, node: Node, change: str) -> int | None:
        statement = node
        while statement.parent and statement.parent.type != "compound_statement":
            statement = statement.parent
        if not self._topic.search(f"{self._function} {self._text(statement)}"):
            return None
        name = f"{self._file} {self._function}: {self._text(node)} => {change}"
        self._names[name] += 1
        if self._names[name] > 1:
            name += f" #{self._names[name]}"
        number = self._first + len(self.mutants)
        line = self._code.count(b"\n", 0, node.start_byte) + 1
        self.mutants.append(Mutant(number, self._file, line, name, change == "nothing"))
        return number

    def _force(self, node: Node, value: bool) -> None:
        """The expression is still evaluated, so only the decision changes."""
        if (number := self._add(node, str(value).lower())) is not None:
            self._around.setdefault(node.id, []).append(
                (f"vrk_mutant({number}, {value:d}, (", "))")
            )

    def _move_boundary(self, node: Node) -> None:
        old, new = operator(node), BOUNDARIES[operator(node)]
        if (number := self._add(node, new)) is not None:
            left, right = f"vrk_left{number}", f"vrk_right{number}"
            self._instead[field(node, "operator").id] = f"); __auto_type {right} = 0 + ("
            choice = f"vrk_mutant({number}, {left} {new} {right}, {left} {old} {right})"
            wrapping = (f"({{ __auto_type {left} = 0 + (", f"); {choice}; }})")
            self._around.setdefault(node.id, []).insert(0, wrapping)

    def _leave_out(self, statement: Node) -> None:
        if (number := self._add(statement, "nothing")) is not None:
            self._around[statement.id] = [(f"{{ if (vrk_mutant({number}, 0, 1)) ", " }")]

    def _clauses(self, node: Node, sign: str) -> Iterator[Node]:
        if operator(node) == sign:
            yield from self._clauses(field(node, "left"), sign)
            yield from self._clauses(field(node, "right"), sign)
        else:
            yield node

    def _visit_condition(self, node: Node, values: frozenset[bool]) -> None:
        """Forces a condition to each of `values`, and drops each of its clauses in turn."""
        sign = operator(node)
        if node.type == "parenthesized_expression" and len(parts(node)) == 1:
            self._visit_condition(parts(node)[0], values)
        elif self._callee(node) in HINTS:
            self._visit_condition(parts(field(node, "arguments"))[0], values)
        elif sign == "!" and field(node, "argument").type == "parenthesized_expression":
            self._visit_condition(field(node, "argument"), frozenset(not each for each in values))
        elif sign in ("&&", "||"):
            decisive = sign == "||"
            if decisive in values:
                self._force(node, decisive)
            for clause in self._clauses(node, sign):
                self._visit_condition(clause, frozenset({not decisive}))
        elif node.type not in ("true", "false", "number_literal"):
            for value in sorted(values):
                self._force(node, value)
            if sign in BOUNDARIES:
                self._move_boundary(node)
            for child in node.named_children:
                self._visit(child)

    def _is_off_limits(self, node: Node) -> bool:
        """Assertions, and what the compiler needs to be constant."""
        if node.type == "preproc_ifdef":
            return self._text(node).startswith("#ifdef VRK_CHECKED")
        if node.type == "declaration":
            return self._text(node).startswith("static ")
        return node.type in CONSTANT_PARTS or bool(ASSERTION.fullmatch(self._callee(node)))

    def _visit(self, node: Node) -> None:
        if self._is_off_limits(node):
            return
        if node.type == "function_definition" and not self._function:
            header = self._text(field(node, "declarator"))
            self._function = re.findall(r"\w+(?=\s*\(|$)", header)[0]
            if not ASSERTION.fullmatch(self._function):
                self._visit(field(node, "body"))
            self._function = ""
            return
        if not self._function:
            if node.type == "compound_statement":
                line = self._code.count(b"\n", 0, node.start_byte) + 1
                raise SystemExit(f"{self._file}:{line}: cannot parse the head of this function")
            for child in node.named_children:
                self._visit(child)
            return
        if operator(node) in ("&&", "||", "!", *COMPARISONS):
            self._visit_condition(node, BOTH)
            return
        if node.type == "expression_statement" and parts(node) and not node.has_error:
            callee = self._callee(parts(node)[0])
            if not ASSERTION.fullmatch(callee) and not LOCKING.fullmatch(callee):
                self._leave_out(node)
        condition = node.child_by_field_name("condition")
        for child in node.named_children:
            if child != condition or node.type == "switch_statement":
                self._visit(child)
            elif not node.type.startswith("preproc"):
                # A loop that can never end is no test of anything.
                self._visit_condition(child, frozenset({False}) if node.type in LOOPS else BOTH)
