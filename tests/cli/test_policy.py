from pathlib import Path

RULE = ["policy", "add", "--principal", "bot", "--tool", "pay", "--decision", "allow"]
BUDGET = ["--limit", "49.99", "--per", "1h", "--sum", "cents", "--by", "context.customer", "--over", "approve"]
OTHER = b'[[rule]]\nprincipal = "*"\ntool = "echo"\ndecision = "allow"\n'


def test_the_listed_file_restores_the_same_policy(ledger, cli):
    added = cli(*RULE, *BUDGET, "--when", 'args.order != "é"', "--note", "a\nb", "--json").json
    assert (added["limit"], added["by"], added["over"]) == ("49.99", "context.customer", "approve")
    Path("policy.toml").write_text(cli("policy", "list", "--toml").out)
    assert "already matches" in cli("policy", "apply", "policy.toml").out
    cli("policy", "remove", added["id"])
    assert cli("policy", "list", "--json").json == []
    cli("policy", "apply", "policy.toml")
    assert cli("policy", "list", "--json").json == [added | {"id": 2}]


def test_a_dry_run_shows_the_difference_and_changes_nothing(ledger, cli):
    cli(*RULE)
    difference = ["- allow bot to call pay", "+ allow * to call echo"]
    for more, tool in ((["--dry-run"], "pay"), ([], "echo")):
        assert cli("policy", "apply", "-", *more, stdin=OTHER).out.splitlines()[:2] == difference
        assert [rule["tool"] for rule in cli("policy", "list", "--json").json] == [tool]


def test_a_bad_file_is_placed_and_changes_nothing(ledger, cli):
    cli(*RULE)
    Path("policy.toml").write_bytes(OTHER + OTHER + b'when = "args.a >"\n')
    refused = cli("policy", "apply", "policy.toml")
    assert refused.code == 1 and "policy.toml, line 9, rule 2" in refused.err
    assert cli("policy", "apply", "-").code == 1
    assert [rule["tool"] for rule in cli("policy", "list", "--json").json] == ["pay"]


def test_a_repeated_rule_is_kept_once_and_a_misspelt_tool_is_a_warning(ledger, cli):
    assert "Warning" not in cli("-A", "shop", *RULE).err
    assert cli(*RULE).out.startswith("Already in force as rule 1")
    slip = cli("-A", "shop", "policy", "add", "--principal", "bot", "--tool", "pya", "--decision", "deny")
    assert slip.code == 0 and "Warning: tool 'pya' matches no known tool" in slip.err


def test_explain_names_the_rule_that_decides(ledger, cli):
    cli(*RULE)
    cli(*RULE[:-1], "deny", "--when", "args.cents > 5")
    explain = ["policy", "explain", "--principal", "bot", "--tool", "pay", "--args"]
    assert cli(*explain, '{"cents": 5}', "--json").json["rule"]["id"] == 1
    lines = cli(*explain, '{"cents": 6}').out.splitlines()
    assert lines[0].startswith("deny") and lines[-1].strip() == "decides: its condition is true"


def test_an_argument_that_the_tool_lacks_is_a_warning_everywhere(ledger, cli):
    assert "Warning" not in cli("-A", "shop", *RULE, *BUDGET, "--when", "args.order != 'x'").err
    assert "when names the argument 'cnts'" in cli("-A", "shop", *RULE, "--when", "args.cnts > 5").err
    assert "sum names the argument 'amount'" in cli("-A", "shop", *RULE, *BUDGET[:5], "amount").err
    applied = cli("-A", "shop", "policy", "apply", "-", stdin=cli("policy", "list", "--toml").out.encode())
    for said in (applied.err, cli("-A", "shop", "doctor").out):
        assert "'cnts'" in said and "'amount'" in said and "'cents'" not in said


def test_explain_points_at_a_misspelt_tool_and_at_missing_arguments(ledger, cli):
    cli(*RULE, "--when", "args.cents > 5")
    explain = ["-A", "shop", "policy", "explain", "--principal", "bot", "--tool"]
    slip = cli(*explain, "paay").err
    assert "Did you mean pay?" in slip and "policy add" not in slip
    assert "add --args" in cli(*explain, "pay").err
