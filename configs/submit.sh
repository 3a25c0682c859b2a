#!/bin/sh
# A script that runs a farm command through `ray job submit`.
# The job finds its cluster by itself. The script needs ray[default] here and on the head.
#   sh submit.sh http://head:8265 run lists/*.txt --results s3://bucket/farm --name "$(date +%F)" --resume
#
# The job runs in an uploaded copy of the working directory, so:
#  - The copy may hold at most 100 MiB.
#  - It lacks .git, .venv and all that .gitignore names. For `rev=` and `farm bisect`, give --repo a clone on the head.
#  - It is deleted afterwards. Give --results and --output a URI, or an absolute path on the head.
#
# Not tried: a head on another machine.
set -eu
if [ $# -lt 2 ]; then
    echo "usage: $0 http://HEAD:8265 COMMAND [ARGUMENT...]" >&2
    exit 2
fi
server=$1
shift
exec ray job submit --address "$server" --working-dir . -- farm "$@"
