#!/usr/bin/env bash
# Fine-tunes a model on a clinic's own plans.
# Usage: fine_tune.sh lung EXPORTS [more options for train, such as --minutes 30]
set -euo pipefail

dosepred extract "$2" -o own-cases --workers 2 || [ $? -eq 4 ]
printf 'learning_rate = 0.0005\n' >fine-tune.toml
dosepred train own-cases --from "$1" --config fine-tune.toml -o own-model --resume "${@:3}"
cat own-model/README.md # the card has the scores on the patients that were held out
