#!/usr/bin/env bash
# cluster.sh FOLDER COMMAND...: run COMMAND beside a one-node Slurm. Start it as root, in namespaces of its own.
set -euo pipefail
folder=$1
shift
host=$(hostname -s)
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mkdir -p "$folder/state" "$folder/spool"
head -c 128 /dev/urandom >"$folder/key"
chmod 400 "$folder/key"

export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.sock,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=debug Nodes=ALL Default=YES State=UP
CONF

trap 'scancel --me || true; kill $(jobs -p); wait' EXIT
munged --foreground --force --key-file="$folder/key" --socket="$folder/munge.sock" \
  --pid-file="$folder/munge.pid" --seed-file="$folder/seed" >"$folder/munged.log" 2>&1 &
for _ in {1..100}; do [[ -S $folder/munge.sock ]] || sleep 0.1; done
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
slurmd -D >"$folder/slurmd.log" 2>&1 &
for _ in {1..60}; do [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]] && break || sleep 0.5; done
"$@"
