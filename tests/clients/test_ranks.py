"""Two ranks of a real job, under Open MPI's launcher and under Slurm's."""

import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

# Both really give the kernel padding that was never set, and Valgrind reports them too.
SENT_PADDING = """
{
  PMIx's header
  Memcheck:Param
  writev(vector[...])
  ...
  obj:*/libpmix*
}
{
  the program's structures
  Memcheck:Param
  process_vm_writev(lvec[...])
  ...
  fun:exchange_padded
}"""
SHARED = {"pml": "ob1", "btl": "self,vader"}
TRANSPORTS = {
    "the sender writes": {**SHARED, "btl_vader_flags": "send,put,inplace", "osc": "pt2pt"},
    "the receiver reads": SHARED,
    "through shared memory": {**SHARED, "btl_vader_single_copy_mechanism": "none", "osc": "pt2pt"},
    "ucx": {"pml": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any", "osc": "ucx", "btl": "self"},
}
# One node on loopback. The daemons live and die in namespaces that nothing else can reach.
SLURM = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/pgid
MailProg=/bin/true
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
SlurmdParameters=config_overrides
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=node Default=YES
"""
CLUSTER = """ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
slurmctld -D 2> controller.log &
slurmd -D -N node 2> node.log &
until sinfo -h -t idle | grep -q idle; do sleep 0.1; done
"$@"
"""


@pytest.fixture
def check_job(compile_c, shims, cli, tmp_path):
    """check_job(launcher, variable, transport) finds the program's two errors, and no other."""
    program = compile_c(Path(__file__).with_name("ranks.c").read_text(), "-g", compiler="mpicc")
    (folder := tmp_path / "ranks").mkdir()
    (tmp_path / "padding.supp").write_text(SENT_PADDING)

    def check(launcher, variable, transport):
        settings = {**transport, "oob_tcp_if_include": "lo", "mpi_yield_when_idle": "1"}
        environment = {f"OMPI_MCA_{name}": value for name, value in settings.items()}
        options = f"-q --num-callers=30 --suppressions=padding.supp --json-file=ranks/%q{{{variable}}}.json"
        finished = subprocess.run(
            [*launcher, shims / "valgrind", *shlex.split(options), program],
            env={**os.environ, **environment, "UCX_TLS": "sm,self"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert finished.returncode == 0, finished.stderr
        assert sorted(path.name for path in folder.iterdir()) == ["0.json", "1.json"]
        errors = ["Invalid write of size 8", "Conditional jump or move depends on uninitialised value(s)"]
        assert re.findall(r"== (?!Thread)(\w.*)", finished.stderr) == errors, finished.stderr
        assert cli("report", folder).stdout.count("in 1 of 2 ranks: 1") == 2

    return check


@pytest.mark.parametrize(
    "transport",
    [pytest.param(name, marks=[pytest.mark.slow] * bool(at)) for at, name in enumerate(TRANSPORTS)],
)
def test_under_mpirun_only_true_errors_are_reported(transport, check_job, need):
    launcher = [need("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    check_job(launcher, "OMPI_COMM_WORLD_RANK", TRANSPORTS[transport])


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need root")
def test_under_srun_too(check_job, need, tmp_path, monkeypatch):
    need("slurmctld"), need("slurmd"), need("ip")
    host = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(SLURM.format(host=host, folder=tmp_path))
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    apart = [need("unshare"), "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", CLUSTER, "sh"]
    check_job([*apart, need("srun"), "--mpi=pmix", "-n", "2"], "SLURM_PROCID", SHARED)


def test_what_another_process_writes_to_shared_memory_is_defined(compile_c, engine):
    source = """#include <stdlib.h>
        #include <string.h>
        #include <sys/mman.h>
        int main(void) {
            volatile int *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
            int *undefined = malloc(8);
            shared[0] = undefined[0], memcpy((int *)shared + 1, undefined, 8), free(undefined);
            if (!fork())
                return shared[0] = shared[1] = 0;
            wait(0);
            if (shared[0] || shared[1])
                return 1;
        }"""
    finished = engine("-q", compile_c(source, "-fno-builtin"))
    assert (finished.returncode, finished.stderr) == (0, "")
