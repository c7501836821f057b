#!/usr/bin/env bash
# Starts Slurm on the hosts of hosts.sh, in the same directory. Nothing else can reach their
# network, so it runs without authentication.
set -euo pipefail

mkdir slurm
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=head
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
SlurmUser=root
StateSaveLocation=$PWD/slurm/state
SlurmdSpoolDir=$PWD/slurm/%n
TmpFS=$PWD/slurm/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile=$PWD/slurm/head.log
SlurmdLogFile=$PWD/slurm/%n.log
NodeName=node[1-4] CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
END
/usr/sbin/slurmctld
for n in 1 2 3 4; do
    nsenter --net="/run/netns/node$n" --uts="/run/node$n.uts" /usr/sbin/slurmd
done
until [[ $(sinfo --noheader --states=idle --format=%D) == 4 ]]; do sleep 0.2; done
