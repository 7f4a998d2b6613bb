"""What the first release stored without the checks that runs and joules must now pass."""

import csv
import shutil

from patchwatt.pipeline.database import samples
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.schema import files_in, migrate
from tests.support.pipeline import CommandLine

RELEASED = 31
STORED = """
insert into kernels (id, kernel, artifacts) values (repeat('a', 64), '{}', '{}');
insert into plans (id, plan) values (repeat('a', 64), '{}');
create temporary table cases as
select md5(name) || md5(name) as id, repeat('a', 64) as a, gen_random_uuid() as boot, * from (values
    ('clean', 'kvm', '{}'::text[], '{}'::text[], '6.2.0', 'nohz_full=1 noreplace-smp', '{}'::jsonb),
    ('no locks', 'kvm', '{}', '{}', '6.2.0', '', '{}'),
    ('unchecked', 'emulated', '{}', '{}', '6.2.0', 'a=1', '{}'),
    ('filtered', 'kvm', '{energy filtering is on}', '{}', '6.2.0', 'noreplace-smp', '{}'),
    ('disturbed', 'kvm', '{}', '{swapping}', '6.2.0', 'noreplace-smp', '{}'),
    ('no guest', 'kvm', '{}', '{}', '6.2.0', '', '{"active": {"l1tf": "conditional L1D flushes"}}'),
    ('mmio alone', 'kvm', '{}', '{}', '6.2.0', '', '{"active": {"mmio_stale_data": "buffer clearing"}}'),
    ('grub', 'native', '{}', '{}', '6.2.0', 'BOOT_IMAGE=/k patchwatt.boot=1', '{}'),
    ('tickless', 'native', '{}', '{}', '6.2.0', 'BOOT_IMAGE=/k nohz_full=2 patchwatt.boot=1', '{}'),
    ('old kexec', 'native', '{}', '{}', '6.2.0', 'ro patchwatt.boot=1', '{}'),
    ('backport', 'native', '{}', '{}', '6.1.170', 'ro patchwatt.boot=1', '{}'),
    ('new kexec', 'native', '{}', '{}', '6.12.1', 'ro oops=panic nohz_full=2 patchwatt.boot=1', '{}')
) given (name, mode, untuned, disturbances, release, command_line, evidence);
insert into comparisons (id, name, pre_kernel, post_kernel, files, place, pre_options, post_options)
select id, name, a, a, '{}', '{}', '', case name when 'unchecked' then command_line else '' end from cases;
insert into settings (id, label, machine, mode, host_kernel, benchmark_version, energy_source, untuned)
select id, name, 'lab', mode, '6.1', '1', 'RAPL', untuned from cases;
insert into boots
select boot, id, 'pre', a, 'lab', release, command_line, 'tsc', 2, 3, 4, '{}', evidence, '0', now() from cases;
insert into samples (id, comparison_id, setting_id, benchmark, side, kernel_id, block, boot, seconds, work, joules,
                     disturbances)
select gen_random_uuid(), id, id, 'cpu', side, a, 1, boot, 1, 1, 9, disturbances
from cases, unnest('{pre, post}'::text[]) side;
insert into jobs (kind, comparison_id, plan_id, state, outcome, reason)
select kind, id, a, 'done', outcome, outcome
from cases, (values ('measure', null), ('analyze', 'measured')) steps (kind, outcome);
"""
DOUBTS = {"disturbed": "swapping", "no guest": "none was running", "tickless": "nohz_full", "old kexec": "IBRS"}
DOUBTS |= {"no locks": "lock prefixes", "mmio alone": "none was running"}


def test_what_is_in_doubt_stays_whole_and_reaches_no_verdict(database_url, settings, tmp_path, monkeypatch):
    def pairs(query):
        return dict(row.values() for row in db.execute(query))

    for number, file in files_in().items():
        if number <= RELEASED:
            shutil.copy(file, tmp_path)
    with connect(database_url) as db:
        migrate(db, tmp_path)
        db.execute(STORED)
        migrate(db)
        assert pairs("select joules, count(*) from valid_samples group by 1") == {9: 24}
        queued = pairs("select name, kind from jobs join cases c on c.id = comparison_id where state = 'queued'")
        shown = {
            name: vars(samples.settings_of(db, each)[0]) for name, each in pairs("select name, id from cases").items()
        }
    assert queued == dict.fromkeys([*DOUBTS, "unchecked"], "measure")
    assert shown["filtered"]["energy_missing"] == "energy filtering was on"
    assert all(reason in shown[name]["why_invalid"] for name, reason in DOUBTS.items())

    monkeypatch.setenv("PATCHWATT_DATABASE_URL", database_url)
    cli, file = CommandLine(), tmp_path / "samples.csv"
    cli("export", "--output", file)
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert [(float(row["seconds"]), float(row["joules"])) for row in rows] == [(1, 9)] * 24
    assert {row["comparison"] for row in rows if row["withdrawn"]} == DOUBTS.keys()
    sound = {
        (name, metric)
        for name in ("clean", "unchecked", "grub", "backport", "new kexec")
        for metric in ("runtime", "energy")
    }
    for verdicts in (cli.json("analyze"), cli.json("analyze", file)):
        assert {(row["comparison"], row["metric"]) for row in verdicts} == sound | {("filtered", "runtime")}

    with connect(database_url) as db:
        db.execute(
            """update jobs set state = 'done', outcome = 'does not apply', reason = 'a=1 does not apply'
               where comparison_id = (select id from comparisons where name = 'unchecked')"""
        )
    assert {row["comparison"] for row in cli.json("analyze")} == {"clean", "grub", "backport", "new kexec", "filtered"}
