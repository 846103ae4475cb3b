#!/usr/bin/env bash
# launch.sh RANKS PROGRAM [ARGS]: runs a job on this machine alone, whoever the user is and however few the cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Containers often forbid reading another process's memory.
exec timeout 900 mpirun --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader \
  --mca btl_vader_single_copy_mechanism none -n "$@"
