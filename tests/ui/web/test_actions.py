"""Who may queue or retry a CVE, and from where."""

from patchwatt.pipeline.kinds import Kind
from tests.support import tiny
from tests.support.pipeline import write_fixes

CVE = "CVE-2024-0001"
OPERATOR = {"role": "operator", "sec-fetch-site": "same-origin"}


def test_only_an_operator_on_our_own_pages_can_act(site):
    def status(**headers):
        return site.post(
            f"/retry?cve={CVE}", headers={name.replace("_", "-"): headers[name] for name in headers}
        ).status_code

    let_through = 400  # for the CVE is unknown
    assert status(sec_fetch_site="same-origin") == status(authorization="Bearer token") == 403
    for refused in (
        *({}, {"sec_fetch_site": "cross-site"}, {"sec_fetch_site": "same-site", "origin": "http://testserver"}),
        *({"origin": "http://testserver:81"}, {"origin": "null"}, {"origin": ""}, {"authorization": "Basic eDp4"}),
    ):
        assert status(role="operator", **refused) == 403, refused
    for allowed in (
        *({"sec_fetch_site": "same-origin"}, {"authorization": "Bearer token"}),
        *({"origin": "http://testserver"}, {"origin": "https://airflow.example.org"}),
    ):
        assert status(role="operator", **allowed) == let_through, allowed
    assert site.get(f"/retry?cve={CVE}", headers=OPERATOR).status_code == 404


def test_queue_and_retry(site, cli, db, linux, tmp_path):
    cli("ingest", write_fixes(tmp_path / "fixes.csv", {CVE: linux.commit(tiny.HOT_FIX), "CVE-2024-0002": linux.base}))
    assert 'method="post"' not in site.get(f"/show?name={CVE}").text
    assert f'action="queue?cve={CVE}"' in site.get(f"/show?name={CVE}", headers=OPERATOR).text
    assert "`repository`" in site.post(f"/queue?cve={CVE}", headers=OPERATOR).json()["detail"]

    cli("run", "CVE-2024-0002", "--tree", linux.path, "--no-wait")
    reply = site.post(f"/queue?cve={CVE}", headers=OPERATOR)
    assert "is in the queue" in site.get(f"/{reply.headers['location']}").text
    assert (cli.outcomes()[CVE], site.woken) == ("pending", [Kind.INGEST])
    assert "nothing to retry" in site.post(f"/retry?cve={CVE}", headers=OPERATOR).json()["detail"]

    db.execute("update jobs set state = 'failed', reason = 'disk full'")
    assert f'action="retry?cve={CVE}"' in site.get(f"/show?name={CVE}", headers=OPERATOR).text
    assert site.post(f"/retry?cve={CVE}", headers=OPERATOR).status_code == 303
    assert cli.outcomes() == {CVE: "pending", "CVE-2024-0002": "infrastructure failed"}
