#!/bin/bash
set -eu
cd "$(cat /opt/envhub/repository)"
git apply --whitespace=nowarn /solution/fix.patch || patch --batch --fuzz=5 -p1 -i /solution/fix.patch
