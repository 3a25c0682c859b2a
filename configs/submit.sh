#!/bin/sh
# Runs farm as a Ray job. The working directory, with its lists and plugins, is uploaded. Needs ray[default] here
# and on the head. Pass a --results URI or an absolute path, since the uploaded copy is deleted afterwards:
#   configs/submit.sh http://head:8265 run lists/*.txt --results s3://bucket/farm --name night --resume
set -eu
server=$1
shift
exec ray job submit --address "$server" --working-dir . -- farm "$@" --address auto
