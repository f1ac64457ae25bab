apiVersion: v2
name: escadre
description: Escadre's control plane, with or without a hub of its own, or its agent.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
