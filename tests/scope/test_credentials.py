import pytest

from underglass.tools.scope.credentials import hide_in_command


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("curl|-H|Authorization: Basic a|-H|X-Api-Key:b|c", "curl|-H|Authorization: *|-H|X-Api-Key:*|c"),
        ("curl|-sku|a:b|-bid=c|--data-raw|d|-XPUT|-odump|e", "curl|-sku|*|-b*|--data-raw|*|-XPUT|-odump|e"),
        (
            "wget|-d|--http-password=a|--post-data|b|--user-agent|c",
            "wget|-d|--http-password=*|--post-data|*|--user-agent|c",
        ),
        ("sh|-c|curl --user a:b c\nls", "sh|-c|curl --user *\nls"),
        ("git|clone|https://a:b@c@d/e@f", "git|clone|https://*@d/e@f"),
        ("env|-u|HOME|sort|--data|a", "env|-u|HOME|sort|--data|a"),
    ],
)
def test_command_lines(given, shown):
    hidden = hide_in_command(given.replace("|", "\0").encode()).decode()
    assert hidden.replace("\0", "|").replace("(hidden)", "*") == shown


def test_the_console(scope, tmp_path):
    (tmp_path / "text").write_text("> Cookie: SECRET\r\n> Host: a\n")
    run = scope("dd", "if=text", "status=none", options=["--console"])
    assert run.values("stdout", "message") == ["> Cookie: (hidden)\r\n> Host: a\n"]
