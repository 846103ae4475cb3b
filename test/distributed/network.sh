#!/usr/bin/env bash
# network.sh JOB: runs two ranks over TCP, in two new network namespaces that reach only each other. It needs root.
set -euo pipefail
job=$(realpath "$1")
work=$(mktemp -d)
here=reel-$$-1
there=reel-$$-2
trap 'ip netns delete "$here"; ip netns delete "$there"; rm -r "$work"' EXIT

ip netns add "$here"
ip netns add "$there"
ip link add wire netns "$here" type veth peer name wire netns "$there"
for host in 1 2; do
  ip -n "reel-$$-$host" address add "192.0.2.$host/24" dev wire
  ip -n "reel-$$-$host" link set wire up
  ip -n "reel-$$-$host" link set lo up
done

# In place of ssh. Ranks with one host name would share memory.
cat >"$work/enter" <<END
#!/usr/bin/env bash
shift
exec ip netns exec $there unshare --uts bash -c "hostname second; \$*"
END
chmod +x "$work/enter"

weights=$("$job" "$work/alone" | cut -d: -f2)
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
launch() {
  ip netns exec "$here" timeout 300 mpirun --host 192.0.2.1,192.0.2.2 --bind-to none \
    --mca plm_rsh_agent "$work/enter" --mca pml ob1 --mca btl self,tcp -n 2 "$@"
}
[[ $(launch ip netns identify | sort | xargs) == "$here $there" ]]
[[ $(launch "$job" "$work/apart") == "2 ranks from step 1:$weights" ]]
echo "two ranks in two networks match one process"
