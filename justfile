set positional-arguments

# List the recipes
default:
    @just --list --unsorted

# Run a star: `just run --dev`
run *flags:
    cargo run --release --bin novad -- "$@"

# Run the command line: `just nova bucket create trades`
nova *arguments:
    @cargo run --quiet --release --bin nova -- "$@"

# Run three stars with Express on one directory, until Ctrl-C
fleet store="nova-data" port="8080":
    #!/usr/bin/env bash
    set -euo pipefail
    store=$1 port=$2
    novad=${NOVA_BIN_DIR:-${CARGO_TARGET_DIR:-target}/release}/novad
    [[ -v NOVA_BIN_DIR ]] || cargo build --release --package nova --bins
    # Keeps Ctrl-C from the stars and their logs, so that each hands off and is seen to.
    set -m
    trap 'jobs -pr | xargs -r kill -TERM; wait' EXIT
    trap 'exit 0' INT TERM HUP
    endpoints=()
    for zone in a b c; do
        "$novad" --store "$store" --listen "127.0.0.1:$port" --zone $zone \
            --s3-express-buckets a=zone-a,b=zone-b,c=zone-c 2> >(sed -u "s/^/$zone | /") &
        echo "star $zone: pid $!, http://127.0.0.1:$port"
        endpoints+=("http://127.0.0.1:$((port++))")
    done
    (IFS=, && echo "export NOVA_ENDPOINT=${endpoints[*]}")
    wait

# Run the tests that need no server
test *arguments:
    cargo test "$@"

# Check formatting, clippy and the shell scripts
lint:
    .ci/run lint

# Run the simulator: `just sim --seed 7 --trace`
sim *flags="--seeds 0..200":
    cargo sim $@

# Run the suites that need MinIO
suites:
    .ci/run suites

# Run a benchmark: `just bench all`
bench *arguments:
    cargo run --release -p nova-suites --bin bench -- "$@"

# Run everything that CI does
ci:
    .ci/run

# Pack novad, nova and the docs into target/dist, with a checksum
release:
    #!/usr/bin/env bash
    set -euo pipefail
    target=${CARGO_TARGET_DIR:-target}
    programs=${NOVA_BIN_DIR:-$target/release}
    [[ -v NOVA_BIN_DIR ]] || cargo build --release --locked --package nova --bins
    version=$("$programs/novad" --version)
    name=nova-${version##* }-$(rustc --print host-tuple)
    folder=$target/dist/$name
    rm -rf "$folder"
    mkdir -p "$folder"/{bin,proto/nova/v1}
    cp "$programs"/{novad,nova} "$folder/bin"
    cp -R README.md CHANGELOG.md docs deploy "$folder"
    cp proto/nova/v1/nova.proto "$folder/proto/nova/v1"
    cd "$target/dist"
    tar --create --gzip --owner=0 --group=0 --file "$name.tar.gz" "$name"
    rm -r "$name"
    sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
    echo "$PWD/$name.tar.gz"

# Write the store fixture of a format version with today's code: `just fixture 2`
fixture version:
    rm -rf "suites/tests/storage/fixture/v$1"
    cargo run -p nova-suites --example write-fixture -- "suites/tests/storage/fixture/v$1"
