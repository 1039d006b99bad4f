tc -batch - <<'END'
qdisc add dev eth0 root handle b9f: htb default 0 direct_qlen 10000
class replace dev eth0 parent b9f: classid b9f:1 htb rate 10000000000bit ceil 10000000000bit burst 2500000 cburst 2500000 quantum 60000
qdisc replace dev eth0 parent b9f:1 handle b9e: bfifo limit 62500000
filter add dev eth0 parent b9f: protocol ip prio 1 u32 match ip sport 22 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ip prio 1 u32 match ip dport 22 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ip prio 1 u32 match ip sport 2049 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ip prio 1 u32 match ip dport 2049 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ip prio 1 u32 match u32 0x00000034 0x0000ffff at 0 match u32 0x00060000 0x00ff0000 at 8 match u32 0x80100000 0xffff0000 at 32 flowid b9f:
filter add dev eth0 parent b9f: protocol ip prio 1 u32 match u32 0x00000028 0x0000ffff at 0 match u32 0x00060000 0x00ff0000 at 8 match u32 0x50100000 0xffff0000 at 32 flowid b9f:
filter add dev eth0 parent b9f: protocol ip prio 2 u32 match ip dst 198.19.82.2 flowid b9f:1
filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match ip6 sport 22 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match ip6 dport 22 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match ip6 sport 2049 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match ip6 dport 2049 0xffff flowid b9f:
filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match u32 0x00200600 0xffffff00 at 4 match u32 0x80100000 0xffff0000 at 52 flowid b9f:
filter add dev eth0 parent b9f: protocol ipv6 prio 3 u32 match u32 0x00140600 0xffffff00 at 4 match u32 0x50100000 0xffff0000 at 52 flowid b9f:
END
