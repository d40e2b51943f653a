#!/usr/bin/env bash
# Installs Node 24 and Lambda's own runtime client into the cache, once, and prints the folder that holds them.
set -euo pipefail

client=4.0.2
home="${XDG_CACHE_HOME:-$HOME/.cache}/kubelatch/lambda-runtime-$client"

install() {
  if ! command -v micromamba >/dev/null; then
    echo "Node 24 is installed with micromamba, which is not on PATH. Install micromamba and run this again."
    exit 1
  fi
  local missing=()
  for tool in cmake g++ make python3 unzip; do command -v "$tool" >/dev/null || missing+=("$tool"); done
  if ((${#missing[@]})); then
    if [[ $EUID != 0 ]] || ! command -v apt-get >/dev/null; then
      echo "The runtime client is built from source. Install ${missing[*]} and run this again."
      exit 1
    fi
    apt-get update -qq
    apt-get install -y -qq "${missing[@]}"
  fi

  echo "Installing Node 24 and building aws-lambda-ric $client into $home (once, a few minutes)"
  rm -rf "$home"
  mkdir -p "$home"
  micromamba create -q -y -p "$home/node" --override-channels -c conda-forge nodejs=24
  cd "$home"
  echo '{ "private": true }' >package.json
  # With nodedir, node-gyp uses this Node's own headers and downloads none. conda keeps libuv's beside them.
  PATH="$home/node/bin:$PATH" npm_config_nodedir="$home/node" CPLUS_INCLUDE_PATH="$home/node/include" \
    npm install --prefix "$home" --no-audit --no-fund --ignore-scripts=false "aws-lambda-ric@$client"
  touch complete
}

[[ -e $home/complete ]] || install >&2
echo "$home"
