"""Which fixes are announced, and that each is announced once."""

import pytest

from benchmarks.dashboard_data import add_estimates
from patchwatt.base.errors import InfraError, UsageError
from patchwatt.pipeline.database.listing import catch_up
from patchwatt.pipeline.results.notify import Message, Webhook, due, notify
from tests.support.dashboard import MARKUP, webhook


def test_a_confirmed_fix_is_announced_once_on_each_channel(invented):
    fixes = invented.execute("select cve, comparison_id from cve_list where outcome = 'measured' order by 1").fetchall()
    invented.execute("update verdicts set verdict = 'inconclusive' where family = 'all CVE fixes'")
    invented.execute("update cves set title = %s", [f"{MARKUP}\x1b"])
    invented.execute("update verdicts set machine = %s", ["kvm on lab\nforged"])
    cases = [
        (3, "confirmed"),
        (2, None),
        (0.5, "confirmed"),
        (3, "layout effect"),
        (3, "undecided"),
        (3, None),
        (3, None),
    ]
    for fix, (low, confirmation) in zip(fixes, cases, strict=False):
        invented.execute(
            """update verdicts set (verdict, overhead_pct, ci_low, ci_high, confirmation) = ('higher', %s, %s, 9, %s)
               where comparison_id = %s and metric = 'runtime'""",
            [low + 1, low, confirmation, fix["comparison_id"]],
        )
    invented.execute("insert into layouts values (%s, 'wanted, and never measured')", [fixes[5]["comparison_id"]])
    invented.execute("update cves set state = 'rejected' where id = %s", [fixes[6]["cve"]])

    mails = []
    with webhook() as server:
        channels = {"webhook": Webhook(f"{server.url}/secret", password="token").send, "email": mails.append}
        server.status = 503
        with pytest.raises(InfraError, match="answered 503") as refusal:
            notify(invented, 1, channels, lambda cve: f"https://dashboard.example/{cve}")
        assert len(mails) == 1 and "secret" not in str(refusal.value)
        server.status = 200
        for _ in range(2):
            notify(invented, 1, channels, lambda cve: f"https://dashboard.example/{cve}")

    (_, _, refused), (path, headers, body) = server.posts
    assert (path, headers["Authorization"], headers["Idempotency-Key"]) == ("/secret", "Bearer token", refused["id"])
    assert [fix["cves"] for fix in body["fixes"]] == [[fixes[0]["cve"]], [fixes[1]["cve"]]]
    _, first, second = body["text"].splitlines()
    assert "+4.0 % (99 % interval +3.0 to +9.0)" in first and "confirmed under" in first and "not checked" in second
    (mail,) = mails
    assert "<img" not in body["text"] + mail.html() and "&lt;img" in mail.html() and "\x1b" not in mail.html()
    assert mail.subject == "patchwatt: 2 fixes cost more than 1 %"


def test_a_fix_is_announced_though_its_cve_was_since_asked_for_on_another_branch(invented):
    invented.execute("update verdicts set confirmation = 'confirmed'")
    invented.execute("update settings set mode = 'emulated', why_emulated = 'asked for'")
    before = due(invented, "email", 0)
    invented.execute(
        """with target as (
               insert into targets select md5(id) || md5(id), repository, '5.4.y', config_id, plan_id from targets
               limit 1 returning id
           ), fix as (
               insert into fixes (id, cve_id, target_id, commits, outcome, reason)
               select id, %(cve)s, id, '{}', 'not affected', 'too old' from target
           ), request as (
               insert into requests (kind, scope, target_id, priority) select 'run', '', id, 1 from target returning id
           ) insert into requested_fixes select request.id, %(cve)s, target.id from request, target""",
        {"cve": (cve := before[0]["cves"][0])},
    )
    catch_up(invented)
    assert invented.execute("select from listed_cves where cve = %s and outcome = 'not affected'", [cve]).rowcount
    assert due(invented, "email", 0) == before
    assert Message(before[:1], 1).subject == f"patchwatt: The fix of {cve} costs more than 1 % in emulation"


def test_an_estimate_is_announced_apart_and_its_measurement_later(invented):
    add_estimates(invented)
    fixes = invented.execute("select cve, comparison_id from cve_list where outcome = 'measured' order by 1").fetchall()
    costly, doubtful, refuted = (fix["comparison_id"] for fix in fixes[:3])
    invented.execute("update verdicts set verdict = 'negligible'")
    invented.execute("update verdicts set mode = 'emulated' where comparison_id <> %s", [refuted])
    invented.execute("update jobs set outcome = 'estimated' where comparison_id = %s and kind = 'analyze'", [costly])
    invented.execute("update estimates set verdict = 'negligible'")
    for comparison, low in ((costly, 2), (doubtful, 0.9), (refuted, 2)):
        invented.execute(
            """update estimates set (verdict, overhead_pct, low_pct, high_pct, unpriced) = ('higher', 4, %s, 8, %s)
               where comparison_id = %s""",
            [low, [MARKUP], comparison],
        )
    sent = []
    for _ in range(2):
        notify(invented, 1, {"email": sent.append}, str)
    (first,) = sent
    body = first.payload()
    assert first.subject == f"patchwatt: The fix of {fixes[0]['cve']} is estimated to cost more than 1 %"
    assert (body["fixes"], [fix["id"] for fix in body["estimated_fixes"]]) == ([], [costly])
    assert "(range +2.0 to +8.0) for the CPU model skylake, estimated and not measured. Part of" in body["text"]
    assert "onerror" not in body["text"] + first.html()

    invented.execute("update jobs set outcome = 'measured' where outcome = 'estimated'")
    invented.execute(
        """update verdicts set (mode, verdict, overhead_pct, ci_low, ci_high, confirmation)
               = ('kvm', 'higher', 5, 4, 6, 'confirmed') where comparison_id = %s""",
        [costly],
    )
    for _ in range(2):
        notify(invented, 1, {"email": sent.append}, str)
    _, second = sent
    assert second.id != first.id and second.subject.endswith("costs more than 1 %")
    assert "confirmed under other code layouts. Estimate: about +4.0 %" in second.payload()["text"]


def test_the_ways_to_spell_a_webhook():
    with webhook() as server:
        for connection in (
            Webhook(f" {server.url}/hooks/a "),
            Webhook("127.0.0.1/hooks/a", "http", server.server_port),
            Webhook("http://127.0.0.1", "hooks/a", server.server_port, "user", "word"),
        ):
            connection.send(Message([], 1))
    assert [path for path, _, _ in server.posts] == ["/hooks/a"] * 3
    assert server.posts[2][1]["Authorization"] == "Basic dXNlcjp3b3Jk"
    with pytest.raises(UsageError, match="must be a URL"):
        Webhook(None).send(Message([], 1))
