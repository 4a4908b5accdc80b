"""Stands in for ONNX Runtime, and fails to start."""

import os

raise SystemExit(f"ORT_DISABLE_TELEMETRY is {os.environ.get('ORT_DISABLE_TELEMETRY')}")
