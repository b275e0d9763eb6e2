"""Judges a GraphQL request to a forge with GitHub's schema: is all of it about this repository? No I/O.

A mutation names its target by an opaque id. So the ids that may be used are those that earlier replies gave
for this repository, its issues and its pull requests, found by the real names of the query's fields.
Which mutation is sent, and on what, is a wall. The limit on reads is a guard: with no schema at hand, it
refuses the fields that are known to lead elsewhere.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphql import GraphQLError, Undefined, parse, value_from_ast_untyped
from graphql import language as ast

from sandbox.core.gateway.broker.rewriting import json_object
from sandbox.core.policy.request_rules import RequestRule
from sandbox.core.text import shorten

MOST_TOKENS = 10_000
MOST_FIELDS = 5000  # with the fragments spread out

_REQUEST_KEYS = {"query", "variables", "operationName"}
_ITEMS = "issue|pullRequest|issueOrPullRequest"
# The paths to ids that are this repository's. `changed` stands for a mutation that was let through.
_OWN_ID = re.compile(
    rf"(repository|(repository|changed) ({_ITEMS})|repository (issues|pullRequests) (nodes|edges node)) id"
)
_WIDENS_A_SEARCH = re.compile(r"(?<!\w)(or|not|repo|org|user|owner)(?!\w)|\\")
_ONLY_AT_THE_TOP = re.compile(rf"{_ITEMS}|issues|pullRequests|object|refs?|releases?|discussions?")
_LEADS_ELSEWHERE = re.compile(
    r"(?i).*(repositories|gist|organizations|enterprise|contributions|sponsor|pinn(ed|able)Items|itemShowcase).*"
    r"|forks|watching|lists|packages|tree|file|blame|(issue|commit)Comments|deployKeys|.*publicKeys|auditLog"
)


class GraphqlScope(NamedTuple):
    rules: Sequence[RequestRule]
    repositories: Sequence[str]  # OWNER/NAME, in lower case
    node_ids: Collection[str]
    secret_fields: Collection[str]


class GraphqlCall(NamedTuple):
    summary: str  # such as `mutation addComment`
    objection: str | None
    id_paths: Sequence[tuple[str, ...]] = ()  # in the reply's `data`

    def ids_in(self, reply: bytes) -> set[str]:
        data, ids = (json_object(reply) or {}).get("data"), set()
        for path in self.id_paths:
            found = [data]
            for key in path:
                values = [each.get(key) for each in found if isinstance(each, dict)]
                found = [item for value in values for item in (value if isinstance(value, list) else [value])]
            ids |= {each for each in found if isinstance(each, str)}
        return ids


class _SelectedField(NamedTuple):
    names: tuple[str, ...]  # from the root
    keys: tuple[str, ...]  # in the reply: the aliases
    arguments: dict[str, Any]


class _UnreadableError(Exception):
    pass


def judge(body: bytes, scope: GraphqlScope) -> GraphqlCall:
    try:
        operation, fields = _read(body)
    except (_UnreadableError, GraphQLError, RecursionError, ValueError):
        return GraphqlCall("(not one plain GraphQL operation)", "a request that cannot be judged")
    roots = [field for field in fields if len(field.names) == 1]
    shown = (
        f"{root.names[0]}{json.dumps(root.arguments, default=str) if root.arguments else ''}"
        for root in roots
    )
    summary = f"{operation} {', '.join(shorten(each, 400) for each in shown)}"
    objections = (
        _of_root(operation, field, scope) if len(field.names) == 1 else _of_nested(field, scope)
        for field in fields
    )
    if objection := next(filter(None, objections), None):
        return GraphqlCall(summary, objection)
    return GraphqlCall(summary, None, _own_id_paths(operation, fields))


def _own_id_paths(operation: str, fields: list[_SelectedField]) -> list[tuple[str, ...]]:
    """An alias such as `id: description` puts any text there, so every field at a path must be a real id."""
    meanings: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for field in fields:
        names = ("changed", *field.names[1:]) if operation == "mutation" else field.names
        meanings.setdefault(field.keys, set()).add(names)
    return [
        keys for keys, each in meanings.items() if all(_OWN_ID.fullmatch(" ".join(names)) for names in each)
    ]


def _of_root(operation: str, root: _SelectedField, scope: GraphqlScope) -> str | None:
    (name,), arguments = root.names, root.arguments
    if RequestRule(operation, "", name) not in scope.rules:
        return f"the {operation} {name}"
    if operation == "mutation":
        given = arguments["input"] if isinstance(arguments.get("input"), dict) and len(arguments) == 1 else {}
        ids = [
            value
            for key, value in given.items()
            if re.fullmatch("id|.*Id", key) and key != "clientMutationId"
        ]
        is_here = _are_known([each for each in ids if each is not None], scope)
    elif name == "repository":
        is_here = f"{arguments.get('owner')}/{arguments.get('name')}".lower() in scope.repositories
    elif name in ("node", "nodes"):
        many = arguments.get("ids")
        is_here = _are_known(many if isinstance(many, list) else [arguments.get("id")], scope)
    elif name == "search":
        is_here = str(arguments.get("type")).startswith("ISSUE") and _searches_here(
            str(arguments.get("query")), scope
        )
    else:
        is_here = True
    return None if is_here else f"a {name} that is not known to be about this repository"


def _searches_here(query: str, scope: GraphqlScope) -> bool:
    """Outside quotes it must have one `repo:` of ours, and no other word that could widen the search."""
    unquoted = re.sub(r'"[^"\\]*"', '""', query.lower())
    widening = [word for word in unquoted.split() if _WIDENS_A_SEARCH.search(word)]
    is_ours = len(widening) == 1 and widening[0].removeprefix("repo:") in scope.repositories
    return is_ours and unquoted.count('"') % 2 == 0


def _are_known(ids: Sequence[object], scope: GraphqlScope) -> bool:
    return bool(ids) and all(isinstance(each, str) and each in scope.node_ids for each in ids)


def _of_nested(field: _SelectedField, scope: GraphqlScope) -> str | None:
    root, *_, name = field.names
    is_at_the_top = len(field.names) == 2 and root != "viewer"
    leaves = _LEADS_ELSEWHERE.fullmatch(name) or (name in ("repository", "organization") and field.arguments)
    if leaves or name in scope.secret_fields or (_ONLY_AT_THE_TOP.fullmatch(name) and not is_at_the_top):
        return f"the field {name}, which may lead out of this repository,"
    return None


def _read(body: bytes) -> tuple[str, list[_SelectedField]]:
    request = json_object(body) or {}
    query, given = request.get("query"), request.get("variables") or {}
    if not (isinstance(query, str) and isinstance(given, dict)) or request.keys() - _REQUEST_KEYS:
        raise _UnreadableError
    definitions = parse(query, no_location=True, max_tokens=MOST_TOKENS).definitions
    fragments = {
        each.name.value: each for each in definitions if isinstance(each, ast.FragmentDefinitionNode)
    }
    operations = [each for each in definitions if isinstance(each, ast.OperationDefinitionNode)]
    if len(operations) != 1 or len(fragments) != len(definitions) - 1:
        raise _UnreadableError
    declared = operations[0].variable_definitions or ()
    defaults = {each.variable.name.value: each.default_value for each in declared}
    if len(defaults) < len(declared):
        raise _UnreadableError
    variables = {name: _value(node, {}) for name, node in defaults.items() if node} | given
    room = MOST_FIELDS

    def below(selections: ast.SelectionSetNode, above: _SelectedField) -> Iterator[_SelectedField]:
        nonlocal room
        if not selections.selections:  # our parser lets it pass, and a server's may read it otherwise
            raise _UnreadableError
        for node in selections.selections:
            if (room := room - 1) < 0:
                raise _UnreadableError
            if isinstance(node, ast.FieldNode):
                names, keys = (*above.names, node.name.value), (*above.keys, (node.alias or node.name).value)
                yield (field := _SelectedField(names, keys, _fields(node.arguments or (), variables)))
                yield from below(node.selection_set, field) if node.selection_set else ()
            elif isinstance(node, ast.InlineFragmentNode):
                yield from below(node.selection_set, above)
            elif isinstance(node, ast.FragmentSpreadNode) and node.name.value in fragments:
                yield from below(fragments[node.name.value].selection_set, above)
            else:
                raise _UnreadableError

    return operations[0].operation.value, list(below(operations[0].selection_set, _SelectedField((), (), {})))


def _fields(
    nodes: Sequence[ast.ArgumentNode | ast.ObjectFieldNode], variables: Mapping[str, Any]
) -> dict[str, Any]:
    if len(found := {node.name.value: _value(node.value, variables) for node in nodes}) < len(nodes):
        raise _UnreadableError
    return found


def _value(node: ast.ValueNode, variables: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.ObjectValueNode):
        return _fields(node.fields or (), variables)
    return None if (value := value_from_ast_untyped(node, dict(variables))) is Undefined else value
