"""Workers with every default, on three brokers, while workers, brokers and the exporter fail.

Run `python -m tests.scale.soak [ROUNDS]`. A round takes about two minutes.
"""

import sys
import tempfile
from pathlib import Path

from tests.scale.deployment import Churn
from tests.support.apache_kafka import ApacheKafka


def main(rounds):
    with (
        tempfile.TemporaryDirectory() as folder,
        ApacheKafka(brokers=3) as cluster,
        Churn(Path(folder), cluster) as churn,
    ):
        churn.flow_until_shared_by(churn.workers)
        for number in range(rounds):
            churn.kill_worker(number % 3)
            churn.freeze_worker((number + 1) % 3)
            churn.kill_exporter()
            for node in cluster.nodes:  # so both coordinators move
                end = cluster.kill if number % 2 else cluster.stop
                end(node)
                churn.flow_until_shared_by(churn.workers)
                cluster.start(node)
            print(f"round {number + 1} of {rounds} is done", flush=True)
        print(f"{churn.finish()('events_total'):,.0f} events counted once each")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4)
