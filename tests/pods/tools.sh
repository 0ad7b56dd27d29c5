# shellcheck shell=bash
# Sourced after tests/tools.sh. Installs CoreDNS and kopf, and exports where they are.

coredns=1.8.4
kopf=1.45.2

POD_TOOLS=${cache:?}/coredns-$coredns-kopf-$kopf
install_into "$POD_TOOLS" POD_TOOLS "coredns=$coredns"

# pip_into FOLDER PACKAGE...: for Debian's Python, which is the one that the operator's pod runs.
pip_into() {
  [[ -d $1 ]] && return
  /usr/bin/python3 -m pip install --quiet --root-user-action=ignore --upgrade --target "$1.partial" "${@:2}"
  mv "$1.partial" "$1"
}

pip_into "$POD_TOOLS/python" "kopf==$kopf"
export POD_TOOLS
