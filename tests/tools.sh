# shellcheck shell=bash
# Sourced by tests/run and benches/run. Finds or installs Kubernetes and PostgreSQL, and exports where they are.

kubernetes=1.34.3
etcd=3.4.16
postgresql=17
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kube-delegate

# has FOLDER PROGRAM...
has() {
  local folder=$1 program
  shift
  for program; do
    [[ -n $folder && -x $folder/$program ]] || return 1
  done
}

# install_into PREFIX VARIABLE PACKAGE...
install_into() {
  local prefix=$1 variable=$2
  shift 2
  [[ -e $prefix/.installed ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "$0: micromamba is needed to install $*; install it (https://mamba.readthedocs.io), or set $variable" >&2
    exit 1
  fi
  echo "$0: installing $* in $prefix" >&2
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  touch "$prefix/.installed"
}

if ! has "${KUBEBUILDER_ASSETS:-}" kube-apiserver kube-controller-manager kubectl etcd; then
  prefix=$cache/kubernetes-$kubernetes-etcd-$etcd
  install_into "$prefix" KUBEBUILDER_ASSETS "kubernetes-server=$kubernetes" "kubernetes-client=$kubernetes" "etcd=$etcd"
  KUBEBUILDER_ASSETS=$prefix/bin
fi

find_postgres() {
  local folder
  for folder in "${POSTGRES_BIN:-}" "$(dirname "$(command -v initdb || true)")" /usr/lib/postgresql/*/bin; do
    has "$folder" initdb postgres pg_isready psql && POSTGRES_BIN=$folder && return
  done
}

if ! find_postgres; then
  # Under root it runs as nobody, who cannot reach root's home.
  ((EUID == 0)) && cache=/var/cache/kube-delegate
  install_into "$cache/postgresql-$postgresql" POSTGRES_BIN "postgresql=$postgresql"
  POSTGRES_BIN=$cache/postgresql-$postgresql/bin
fi
export KUBEBUILDER_ASSETS POSTGRES_BIN
