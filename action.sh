#!/usr/bin/env bash
# The steps of action.yml. Usage: action.sh install | name | restore | save | clean
set -euo pipefail

bundle=~/nvcache.bundle

download() { curl --fail --silent --show-error --location --retry 3 "$@"; }

# The token is no argument, because other processes can read those.
download_with_token() { download --header @<(echo "Authorization: Bearer $TOKEN") "$@"; }

# download_private RELEASE NAME: only the API serves the files of a private release. In its list, the
# address of a file comes before the name. A job's container may have no parser for JSON.
download_private() {
  local address
  address=$(download_with_token "$1" | tr ',' '\n' |
    awk -F '"' -v name="$2" '/\/releases\/assets\// { url = $(NF - 1) } $2 == "name" && $4 == name { print url }')
  [ -n "$address" ] || { echo "::error::The release has no $2." && return 1; }
  download_with_token --header 'Accept: application/octet-stream' --output "$2" "$address"
}

# An nvcache that the job's image already has is kept.
install() {
  ! command -v nvcache || return 0
  # For `uses: ./`, the action has no repository but the workflow's.
  local repository=${ACTION_REPOSITORY:-${GITHUB_REPOSITORY:-}}
  local version name file directory=$RUNNER_TEMP/nvcache
  version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$(dirname "$0")/Cargo.toml")
  name=nvcache-$version-$(uname -m)-linux

  mkdir -p "$directory"
  cd "$directory"
  for file in "$name.tar.gz" SHA256SUMS; do
    if [ -z "${RELEASE:-}" ] && [ -n "${TOKEN:-}" ]; then
      download_private "$GITHUB_API_URL/repos/$repository/releases/tags/v$version" "$file"
    else
      download --output "$file" "${RELEASE:-$GITHUB_SERVER_URL/$repository/releases/download/v$version}/$file"
    fi
  done
  sha256sum --check --ignore-missing SHA256SUMS
  tar -xzf "$name.tar.gz"
  echo "$directory/$name/bin" >>"$GITHUB_PATH"
}

# GitHub refuses a key with a comma, which the values of a matrix often have.
name() {
  echo "prefix=nvcache/$RUNNER_ARCH/${KEY//[,$'\n']/+}/" >>"$GITHUB_OUTPUT"
}

# A bundle that cannot be read or written makes a build slower, and must not fail it.
restore() {
  nvcache env --github >>"$GITHUB_ENV"
  echo "NVCACHE_BASEDIRS=${NVCACHE_BASEDIRS:-auto}" >>"$GITHUB_ENV"
  if [ -e "$bundle" ]; then
    if nvcache import "$bundle"; then
      echo "BUNDLE_OF_NVCACHE_IS_RESTORED=true" >>"$GITHUB_ENV"
    else
      echo "::warning::nvcache starts with an empty cache."
    fi
    clean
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
  # Each saved bundle takes a part of the repository's 10 GB, and pushes other caches out.
  if [ -n "${BUNDLE_OF_NVCACHE_IS_RESTORED:-}" ] && [[ $(nvcache stats --format json) == *'"cache_writes":0,'* ]]; then
    echo "Nothing is new, so the restored bundle stays the latest."
    return
  fi
  # A job that stopped early has not used all that the next one needs, so it saves everything.
  local result selection=(--since-import)
  [ "${JOB_STATUS:-success}" = success ] || selection=()
  result=$(nvcache export "${selection[@]}" "$bundle") || echo "::warning::nvcache has saved nothing."
  echo "$result"
  # An empty bundle would become the latest one, and hide those of earlier jobs.
  if [[ $result == 'Exported '[1-9]* ]]; then
    echo has-bundle=true >>"$GITHUB_OUTPUT"
  fi
}

# A self-hosted runner keeps its home, where another job would find the bundle and the code in it.
clean() { rm -f "$bundle"; }

case ${1:-} in
  install | name | restore | save | clean) "$1" ;;
  *) echo "usage: action.sh install | name | restore | save | clean" >&2 && exit 2 ;;
esac
