"""False alerts and detection delays, beside other tools' default rules on the same streams.

python -m benchmarks.alerts [PART...]

With no part named it runs them all. `real` needs SCOREWATCH_REFERENCE_DIR.
"""

import sys

from benchmarks import alerts_independent, alerts_lifelike

PARTS = {
    "lifelike": alerts_lifelike.healthy,
    "fast": alerts_lifelike.fast,
    "lifelike-delays": alerts_lifelike.delays,
    "decay": alerts_lifelike.decay,
    "endings": alerts_lifelike.endings,
    "weights": alerts_lifelike.weights,
    "real": alerts_lifelike.real,
    "few": alerts_lifelike.few,
    "healthy": alerts_independent.healthy,
    "delays": alerts_independent.delays,
    "volumes": alerts_independent.volumes,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(
            f"There is no part {', '.join(sorted(unknown))}. The parts are {', '.join(PARTS)}."
        )
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
