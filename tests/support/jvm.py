"""The command that runs a Java program of `java/` with Apache Kafka's jars.

Maven fetches the jars at first use. What is built from them is kept in the user's cache folder.
"""

import fcntl
import functools
import hashlib
import os
import subprocess
from pathlib import Path

from tests.support import needs

SOURCES = sorted(Path(__file__).with_name("java").glob("*.java"))
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>scorewatch</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{}</version>
    </dependency>
  </dependencies>
</project>"""
# For a JVM that lives for seconds and shares its cores with other tests.
_QUICK_START = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
]


def java(version):
    """The words before the name of the main class. Skips the test without Java and Maven."""
    return [needs.program("java"), *_QUICK_START, "-cp", _class_path(version)]


@functools.cache
def _class_path(version):
    maven = needs.program("mvn")
    compiler = needs.program("javac")
    inputs = b"".join(path.read_bytes() for path in [*SOURCES, Path(__file__)])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "scorewatch-tests")
    folder = cache / f"kafka-{version}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    built = folder / "class-path"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes start at the same time
        if not (built.exists() and all(map(os.path.exists, built.read_text().split(os.pathsep)))):
            built.write_text(_build(version, folder, maven, compiler))
    return built.read_text()


def _build(version, folder, maven, compiler):
    (folder / "pom.xml").write_text(_POM.format(version))
    _run([maven, "-B", "-q", "dependency:build-classpath", "-Dmdep.outputFile=jars"], folder)
    jars = (folder / "jars").read_text()
    _run([compiler, "-proc:none", "-cp", jars, "-d", "classes", *SOURCES], folder)
    return f"{folder / 'classes'}{os.pathsep}{jars}"


def _run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
