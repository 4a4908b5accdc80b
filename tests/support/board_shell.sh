#!/bin/sh
# The login shell of the tests' boards: see ssh_board.h. It makes one session look like a board, and
# whatever it mounts or registers lives in that session's own namespaces.
set -e
PATH=/usr/sbin:/usr/bin:/sbin:/bin
root=${HOME%/*}
qemu='' elf_start='' noexec='' small='' shell=sh
# shellcheck source=/dev/null
. "$root/settings"

if [ -n "$qemu$noexec$small" ] && [ -z "${IS_INSIDE:-}" ]; then
  IS_INSIDE=1 exec unshare --user --map-root-user --mount "$0" "$@"
fi
if [ -n "$qemu" ]; then
  mount -t binfmt_misc none "$root/binfmt"
  printf '%s\n' ":board:M::$elf_start:\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff:$(command -v "$qemu"):" \
    >"$root/binfmt/register"
fi
if [ -n "$noexec" ]; then
  for folder in $noexec; do
    mount --bind "$root/$folder" "$root/$folder"
    mount -o remount,bind,noexec "$root/$folder"
  done
  # onnxc then tries the shared folders, which are to be the board's and not this machine's.
  for folder in /opt/usr /var/tmp /dev/shm; do
    [ ! -d $folder ] || mount --bind "$root/shared" $folder
  done
fi
[ -z "$small" ] || mount -t tmpfs -o size=64k none "$root/$small"

cd "$HOME" # Into what is mounted there now.
echo "$PPID $$" >>"$root/sessions"
printf 'Welcome to the board\n\033[1mand a prompt without an end'
echo 'bash: warning: setlocale: LC_ALL: cannot change locale' >&2
shell=$(command -v "$shell")
PATH=$root/tools TMPDIR=$root/tmp exec "$shell" "$@"
