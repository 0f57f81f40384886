#!/usr/bin/env bash
# A stand-in application for docs/tutorial.md. It reads cached pages, counts visits and queues
# jobs, all on one connection, and checks every reply. It reports when it is killed, or after an hour.
# Usage: shop.sh PORT
exec 3<>"/dev/tcp/127.0.0.1/${1:?give the port of Redis or of the proxy}" || exit

requests=0 faults=0 visits=() is_over=
trap is_over=1 TERM INT
trap '' PIPE

next_line() {
  read -r reply <&3 || { reply="the connection closed" is_over=1; }
  reply=${reply%$'\r'}
}

# ask COMMAND PATTERN: the reply must match the pattern.
ask() {
  printf '%s\r\n' "$1" >&3
  next_line
  [[ $reply != \$[0-9]* ]] || next_line
  [[ $reply != \*2 ]] || { next_line && next_line; }
  ((requests += 1))
  # shellcheck disable=SC2053
  [[ $reply == $2 ]] || { ((faults += 1)) && echo "shop: $1 gave: $reply"; }
}

for ((round = 0; !is_over && SECONDS < 3600; round++)); do
  page=$((RANDOM + 1)) visitor=$((round % 500))
  ask "GET cache:$page" "page-$page"
  ask "INCR visits:$visitor" ":${visits[visitor]:-*}"
  [[ $reply != :* ]] || visits[visitor]=$((${reply#:} + 1))
  ((round % 10)) && continue
  ask MULTI +OK
  ask "RPUSH jobs:todo order-$round" +QUEUED
  ask "INCR jobs:queued" +QUEUED
  ask EXEC ':*'
  ask "LPOP jobs:todo" "order-$round"
  sleep 0.02
done
echo "shop: $requests requests, $faults failed or wrong"
((faults == 0))
