from topo_updater.cli import main

raise SystemExit(main())
