#!/usr/bin/env bash
# From a folder of DICOM exports to a dose for each patient, a cohort CSV and a report.
# Usage: cohort.sh EXPORTS [more options for extract, such as --manifest patients.csv]
# Running it again does only what has changed.
set -euo pipefail

# Exit code 4 means that some patients failed. They are named, and the others go on.
dosepred extract "$@" --workers 2 || [ $? -eq 4 ]
dosepred predict --workers 2 || [ $? -eq 4 ]
dosepred evaluate --workers 2 --csv cohort.csv --report cohort.html
