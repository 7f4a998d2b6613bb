apiVersion: v2
name: patchwatt
description: What a Linux security fix or CPU mitigation costs in time and energy
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
