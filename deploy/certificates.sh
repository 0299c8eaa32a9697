#!/usr/bin/env bash
# Usage: certificates.sh FOLDER [MOUNT]
# Makes FOLDER, with a private authority, one certificate for all members of a cluster, and dask.yaml.
# A Dask process with DASK_CONFIG=FOLDER/dask.yaml speaks only TLS, and only to holders of that certificate.
# MOUNT is where those processes will see FOLDER, if they run in containers.
set -euo pipefail
umask 077

mkdir -- "${1:?usage: certificates.sh FOLDER [MOUNT]}"
cd -- "$1"
mount=${2:-$PWD}

new_certificate() {
    local name=$1 log
    shift
    log=$(openssl req -x509 -days 365 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -subj "/CN=pnp-recon $name" -keyout "$name.key" -out "$name.pem" "$@" 2>&1) || {
        echo "$log" >&2
        exit 1
    }
}
new_certificate authority -addext keyUsage=critical,keyCertSign
new_certificate member -CA authority.pem -CAkey authority.key -addext basicConstraints=critical,CA:FALSE
rm authority.key # nobody can issue another certificate for this cluster

quoted=${mount//\'/\'\'}
cat >dask.yaml <<END
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: '$quoted/authority.pem'
      scheduler: &member
        cert: '$quoted/member.pem'
        key: '$quoted/member.key'
      worker: *member
      client: *member
END
