#!/usr/bin/env bash
# Usage: stack/install.sh NAME
# Prints the directory that holds NAME's programs, after building or unpacking them if need be.
# The cache is keyed by the pin, so every checkout shares it and a new pin builds afresh.
set -euo pipefail

name=$1
source=$(cd "$(dirname "$0")" && pwd)/$name
cache=${XDG_CACHE_HOME:-$HOME/.cache}/agent-otel

go_build() {
    # No inlining, debug data or cloud service discovery: each costs minutes of compiling.
    CGO_ENABLED=0 go build -tags remove_all_sd -gcflags='all=-l -dwarf=false' -ldflags='-s -w' \
        -buildvcs=false -o "$work/bin/" "$1"
}

# Builds from here on use ./upstream, a copy of the module that may be changed.
use_copy_of() {
    go mod download "$1"
    cp -R "$(go list -m -f '{{.Dir}}' "$1")" upstream
    chmod -R u+w upstream
    go mod edit -replace "$1=./upstream"
}

install() {
    case $name in
    collector)
        # The load balancer's Kubernetes resolver, which no config uses, costs minutes of compiling.
        cp "$source"/* .
        use_copy_of github.com/open-telemetry/opentelemetry-collector-contrib/exporter/loadbalancingexporter
        rm upstream/resolver_k8s*.go
        echo 'package loadbalancingexporter
            import "errors"
            func newK8sResolver(...any) (resolver, error) {
                return nil, errors.New("this build has no k8s resolver: use dns")
            }' >upstream/resolver_k8s.go
        go_build .
        ;;
    jaeger | prometheus)
        cd "$source" && go_build tool
        ;;
    alertmanager)
        # The module embeds a web UI that it does not include, so build a copy with a note instead.
        cp "$source"/go.* .
        use_copy_of github.com/prometheus/alertmanager
        for ui in upstream/ui/app/dist/{elm,mantine}; do
            mkdir -p "$ui"
            echo "This build has no web UI. Alerts are at /api/v2/alerts." >"$ui/index.html"
        done
        go_build tool
        ;;
    prometheus-2.42) # Debian 12's package, unpacked so that no service starts
        mkdir -p lists/partial
        apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" update
        apt-get -qq -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" download prometheus
        dpkg-deb --extract prometheus_2.42.*.deb package
        mv package/usr/bin bin
        ;;
    docker-compose-5.5.1)
        micromamba create --quiet --yes --prefix "$work/env" -c conda-forge docker-compose=5.5.1
        mkdir bin
        cp -L env/bin/docker-compose bin
        ;;
    ai-sdk)
        mkdir bin && cp "$source"/* bin
        npm ci --prefix bin --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error
        ;;
    kubectl-1.34.3)
        micromamba create --quiet --yes --prefix "$work/env" -c conda-forge kubernetes-client=1.34.3
        mkdir bin
        cp -L env/bin/kubectl bin
        ;;
    temporal-1.7.0)
        micromamba create --quiet --yes --prefix "$work/env" -c conda-forge temporalio-cli=1.7.0
        mkdir bin
        cp -L env/bin/temporal bin
        ;;
    *)
        echo "$0: nothing is called '$name'" && exit 2
        ;;
    esac
}

target=$cache/$name
if [[ -d $source ]]; then
    target+=-$(cat "$source"/* | cksum | cut -d' ' -f1)
fi
if [[ ! -d $target ]]; then
    if [[ -f $source/go.mod ]] && ! command -v go >/dev/null; then
        echo "Building $name needs Go 1.26, and no go is on PATH: install it, or run docker compose up -d." >&2
        exit 1
    fi
    echo "Installing $name into $target, once. This can take minutes." >&2
    mkdir -p "$cache"
    work=$(mktemp -d "$cache/partial.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    (cd "$work"; install) >&2
    [[ -d $target ]] || mv "$work/bin" "$target"
fi
echo "$target"
