"""A folder shaped like the kernel CNA's repository."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Vulns:
    path: Path

    def publish(self, cve, fixes, introduced_in="2.6.12", file="kernel/fork.c", description="A bug."):
        """`fixes` maps each fixed version to its commit. The first is mainline's."""
        folder = self._folder("published", cve)
        record = {
            "cveMetadata": {"cveId": cve, "state": "PUBLISHED"},
            "containers": {
                "cna": {
                    "title": f"Fix {cve}",
                    "descriptions": [{"lang": "en", "value": description}],
                    "affected": [{"product": "Linux", "vendor": "Linux", "programFiles": [file], "versions": []}],
                }
            },
            "dataType": "CVE_RECORD",
        }
        rows = [f"{introduced_in}:{'b' * 40}:{version}:{commit}\n" for version, commit in fixes.items()]
        (folder / f"{cve}.json").write_text(json.dumps(record))
        (folder / f"{cve}.sha1").write_text(f"{next(iter(fixes.values()))}\n")
        (folder / f"{cve}.dyad").write_text("".join(rows))

    def reject(self, cve):
        for file in self._folder("published", cve).glob(f"{cve}.*"):
            file.rename(self._folder("rejected", cve) / file.name)

    def _folder(self, state, cve):
        folder = self.path / "cve" / state / cve[4:8]
        folder.mkdir(parents=True, exist_ok=True)
        return folder
