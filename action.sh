#!/usr/bin/env bash
# The steps of action.yml. Usage: action.sh install | restore | save
set -euo pipefail

bundle=~/nvcache.bundle

# An nvcache that the job's image already has is kept.
install() {
  ! command -v nvcache || return 0
  local version name release directory=$RUNNER_TEMP/nvcache
  version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$(dirname "$0")/Cargo.toml")
  name=nvcache-$version-$(uname -m)-linux
  release=${RELEASE:-$GITHUB_SERVER_URL/$ACTION_REPOSITORY/releases/download/v$version}

  mkdir -p "$directory"
  cd "$directory"
  curl --fail --silent --show-error --location --retry 3 --remote-name-all \
    "$release/$name.tar.gz" "$release/SHA256SUMS"
  sha256sum --check --ignore-missing SHA256SUMS
  tar -xzf "$name.tar.gz"
  echo "$directory/$name/bin" >>"$GITHUB_PATH"
}

# A bundle that cannot be read or written makes a build slower, and must not fail it.
restore() {
  nvcache env --github >>"$GITHUB_ENV"
  echo "NVCACHE_BASEDIRS=${NVCACHE_BASEDIRS:-auto}" >>"$GITHUB_ENV"
  if [ -e "$bundle" ]; then
    nvcache import "$bundle" || echo "::warning::nvcache starts with an empty cache."
    rm "$bundle"
  fi
  nvcache --zero-stats
}

save() {
  nvcache --stop-server || true
  {
    echo '### nvcache'
    echo
    # An indented block is shown as it is, whatever the file names in it.
    nvcache --show-stats | sed 's/^/    /'
  } >>"$GITHUB_STEP_SUMMARY"
  # A job that stopped early has not used all that the next one needs, so it saves everything.
  local result selection=(--since-import)
  [ "${JOB_STATUS:-success}" = success ] || selection=()
  result=$(nvcache export "${selection[@]}" "$bundle") || echo "::warning::nvcache has saved nothing."
  echo "$result"
  # An empty bundle would become the latest one, and hide those of earlier jobs.
  [[ $result != 'Exported 0 '* ]] || rm "$bundle"
}

case ${1:-} in
  install | restore | save) "$1" ;;
  *) echo "usage: action.sh install | restore | save" >&2 && exit 2 ;;
esac
