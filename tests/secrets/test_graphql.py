"""Which GraphQL requests count as being about this repository."""

import json

import pytest

from sandbox.core.gateway.broker.graphql import GraphqlScope, judge
from sandbox.core.policy.request_rules import parse_request_rule

RULES = ["query repository", "query node", "query search", "query viewer", "mutation addComment"]
SCOPE = GraphqlScope(list(map(parse_request_rule, RULES)), ["team/app"], {"OURS"}, ["tempCloneToken"])
HERE = 'repository(owner: "Team", name: "app")'
COMMENT = 'addComment(input: {subjectId: "OURS"}) { __typename }'
MERGE = 'mergePullRequest(input: {pullRequestId: "OURS"}) { __typename }'


def judged(query, **rest):
    return judge(json.dumps({"query": query, **rest}).encode(), SCOPE)


@pytest.mark.parametrize(
    "query",
    [
        f"{{ {HERE} {{ pullRequest(number: 1) {{ title }} }} }}",
        f"# mutation {MERGE}\nmutation {{ {COMMENT} }}",
        'mutation { addComment(input: {subjectId: "OURS", body: "mergePullRequest"}) { __typename } }',
        '{ search(query: "repo:team/app \\"a or b\\"", type: ISSUE) { issueCount } }',
    ],
)
def test_it_passes(query):
    assert judged(query).objection is None


@pytest.mark.parametrize(
    "query",
    [
        f"mutation {{ addComment: {MERGE} }}",
        f"mutation {{ {COMMENT} {MERGE} }}",
        f"mutation {{ ...F }} fragment F on Mutation {{ ... on Mutation {{ {MERGE} }} }}",
        f"mutation A {{ {COMMENT} }} mutation B {{ {MERGE} }}",
        f"mutation {{ ...F }} fragment F on M {{ {MERGE} }} fragment F on M {{ {COMMENT} }}",
        'mutation { addComment(input: {subjectId: "THEIRS"}) { __typename } }',
        'mutation { addComment(input: {subjectId: "THEIRS", subjectId: "OURS"}) { __typename } }',
        'mutation { addComment(input: {subjectId: "THEIRS", otherId: "OURS"}) { __typename } }',
        '{ repository(owner: "team", name: "other") { id } }',
        f'{{ {HERE} {{ owner {{ repository(name: "other") {{ id }} }} }} }}',
        f"{{ {HERE} {{ parent {{ issues {{ nodes {{ body }} }} }} }} }}",
        f"{{ {HERE} {{ a: tempCloneToken }} }}",
        "{ viewer { repositories { nodes { name } } } }",
        '{ node(id: "THEIRS") { id } }',
        '{ search(query: "repo:team/app OR secret", type: ISSUE) { issueCount } }',
        "{ ...F } fragment F on Query { ...F }",
        "{ viewer " + "{ a " * 3000 + "}" * 3001,
        "not GraphQL",
        "mutation { }",
        "{ ... on Query { } }",
        f"{{ {HERE} {{ }} }}",
    ],
    ids=lambda query: query[:60],
)
def test_it_asks(query):
    assert judged(query).objection


def test_variables_count_as_the_server_reads_them():
    query = 'query($name: String = "app") { repository(owner: "team", name: $name) { id } }'
    assert not judged(query).objection and judged(query, variables={"name": "other"}).objection
    assert judged(query, variables='{"name": "other"}').objection
    twice = f'{{"query": {json.dumps(f"mutation {{ {MERGE} }}")}, "query": {json.dumps(query)}}}'
    assert judge(twice.encode(), SCOPE).objection


def test_an_alias_cannot_pass_a_text_off_as_an_id():
    reply = b'{"data": {"repository": {"id": "FIRST", "issue": {"id": "SECOND"}}}}'
    assert judged(f"{{ {HERE} {{ id issue(number: 1) {{ id }} }} }}").ids_in(reply) == {"FIRST", "SECOND"}
    assert judged(f"{{ {HERE} {{ id: description issue: parent {{ id }} }} }}").ids_in(reply) == set()
