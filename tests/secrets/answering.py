"""Plays the person who answers a session's requests."""

from sandbox import api


def answered(host, script, *replies, kinds=api.EVERY_KIND, **options):
    """Returns the result, with its output as text, and the requests. After the replies, each gets a no."""
    asked, left = [], list(replies)

    def answer(request):
        asked.append(request)
        return left.pop(0) if left else "no"

    result = api.run(
        ["sh", "-c", script],
        api.Options(**options),
        cwd=host.project,
        env=host.env,
        on_request=answer,
        kinds=kinds,
    )
    return result._replace(stdout=result.stdout.decode(), stderr=result.stderr.decode()), asked
