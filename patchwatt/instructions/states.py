"""The states that a guest starts from. Each repeats exactly; together they show how much is chance."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StartState:
    date: str
    memory_mb: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.date}/{self.memory_mb}M/{self.seed}"


START_STATES = (
    StartState("2024-01-01", 512, 1),
    StartState("2024-04-11", 544, 2),
    StartState("2024-07-21", 576, 3),
    StartState("2024-10-31", 608, 4),
)
