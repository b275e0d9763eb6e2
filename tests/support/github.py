"""As much of GitHub's API as gh needs, with the repositories team/app and team/other."""

import json
import re

import graphql
from graphql import language as ast

from tests.support.forge import Forge
from tests.support.host import write

TOKEN = "gho_madeUpToken4d7e0b2a91c3"
CLONE_TOKEN = "made-up-clone-token"


def _page(*nodes):
    return {"nodes": nodes, "totalCount": len(nodes), "pageInfo": {"hasNextPage": False}}


def _repository(name):
    url, owner = f"https://github.com/team/{name}", {"login": "team"}
    item = {"title": f"The one of {name}", "state": "OPEN", "author": {"login": "me"}, "body": "Text."}
    issue = item | {"__typename": "Issue", "id": f"I_{name}", "number": 2, "url": f"{url}/issues/2"}
    pull = item | {"__typename": "PullRequest", "id": f"PR_{name}", "number": 1, "url": f"{url}/pull/1"}
    check = {"__typename": "CheckRun", "name": "tests", "status": "COMPLETED", "conclusion": "SUCCESS"}
    commit = {"commit": {"oid": "a" * 40, "statusCheckRollup": {"contexts": _page(check)}}}
    pull |= {
        "headRefName": "topic",
        "baseRefName": "main",
        "headRepositoryOwner": owner,
        "commits": _page(commit),
    }
    return {
        "id": f"R_{name}",
        "name": name,
        "nameWithOwner": f"team/{name}",
        "owner": owner,
        "url": url,
        "hasIssuesEnabled": True,
        "viewerPermission": "ADMIN",
        "mergeCommitAllowed": True,
        "defaultBranchRef": {"name": "main"},
        "pullRequest": pull,
        "pullRequests": lambda headRefName=None, **_: _page() if headRefName else _page(pull),
        "issue": issue,
        "issues": _page(issue),
        "issueOrPullRequest": lambda number: pull if number == 1 else issue,
    }


def github_forge(host, internet):
    """The project's origin at github.com. Git trusts it by its own config, and gh trusts the API."""
    forge = Forge(host, internet, "github.com").as_origin()
    host.env |= {name: value for name, value in internet.env.items() if name != "GIT_SSL_CAINFO"}
    return forge


class GitHub:
    def __init__(self, host, internet):
        self.changes = []  # each mutation's name and input, or a REST call that is no GET
        self.site = internet.web("api.github.com", self._respond, (443,))
        write(host.home / ".config/gh/config.yml", 'version: "1"\n')
        write(host.home / ".config/gh/hosts.yml", f"github.com:\n  user: me\n  oauth_token: {TOKEN}\n")
        app = _repository("app")
        self._queries = {
            "repository": lambda name, **_: _repository(name),
            "viewer": {"login": "me", "id": "U_me"},
            "node": app["pullRequest"],
            "search": _page(app["issue"]) | {"issueCount": 1},
            "__type": {"fields": [], "enumValues": []},
        }
        comment = {"node": {"url": f"{app['url']}/pull/1#comment"}}
        self._changed = {"pullRequest": app["pullRequest"], "issue": app["issue"], "commentEdge": comment}

    def _respond(self, request):
        headers = {"Content-Type": "application/json", "X-OAuth-Scopes": "repo, read:org"}
        if request.headers["Authorization"] not in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            return 401, headers, b'{"message": "Bad credentials"}'
        if request.path == "/graphql":
            return 200, headers, json.dumps({"data": self._run(**json.loads(request.body))}).encode()
        if request.method != "GET":
            self.changes.append((request.method, request.path))
        if re.fullmatch(r"/repos/team/\w+/pulls/1", request.path):
            return b"diff --git a/README b/README\n"
        return 200, headers, json.dumps({"name": "app", "temp_clone_token": CLONE_TOKEN}).encode()

    def _run(self, query, variables=None):
        """With no schema: a field that we lack is null."""
        definitions = graphql.parse(query).definitions
        fragments = {each.name.value: each for each in definitions if each.kind == "fragment_definition"}
        (operation,) = (each for each in definitions if each.kind == "operation_definition")

        def select(selections, value, is_mutation=False):
            if isinstance(value, list | tuple):
                return [select(selections, each) for each in value]
            if not selections or value is None:
                return value
            result = {}
            for node in selections.selections:
                if not isinstance(node, ast.FieldNode):
                    fragment = (
                        node if isinstance(node, ast.InlineFragmentNode) else fragments[node.name.value]
                    )
                    if value.get("__typename", kind := fragment.type_condition.name.value) == kind:
                        result |= select(fragment.selection_set, value)
                    continue
                given = {
                    each.name.value: graphql.value_from_ast_untyped(each.value, variables or {})
                    for each in node.arguments or ()
                }
                if is_mutation:
                    self.changes.append((node.name.value, given["input"]))
                found = self._changed if is_mutation else value.get(node.name.value)
                found = found(**given) if callable(found) else found
                result[(node.alias or node.name).value] = select(node.selection_set, found)
            return result

        return select(operation.selection_set, self._queries, operation.operation.value == "mutation")
