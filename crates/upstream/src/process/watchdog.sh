# watchdog MARK_PREFIX [GROUP]...
trap '' HUP INT TERM
prefix=$1
shift
groups=$*

# Keeps the groups for which the given command succeeds.
keep() {
  kept=
  for group in $groups; do "$@" "$group" && kept="$kept $group"; done
  groups=$kept
}

signal_group() { kill -s "$1" -- "-$2"; }

# Fails when nobody is left. An empty group is forgotten, since its id may be used again.
signal_all() {
  marked=$(grep -ls "^Max file locks  *$prefix[0-9]\{9\} " /proc/[0-9]*/limits)
  keep signal_group "$1"
  for file in $marked; do
    folder=${file%/limits}
    read -r stat <"$folder/stat" || continue
    # After the name come the state, the parent and the group. A member of a group has had its signal.
    stat=${stat##*) ? }
    stat=${stat#* }
    case "$groups " in *" ${stat%% *} "*) ;; *) kill -s "$1" "${folder#/proc/}" ;; esac
  done
  [ -n "$groups$marked" ]
}

while read -r verb id; do
  if [ "$verb" = add ]; then groups="$groups $id"; else keep test "$id" !=; fi
done

signal_all TERM && sleep 1 && signal_all 0 && sleep 1
for _ in 1 2 3 4 5; do signal_all KILL || break; done
