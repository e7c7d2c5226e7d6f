"""`python -m event_recon_ros` is the `event-recon` command."""

import sys

from event_recon_ros.cli import main

sys.exit(main())
