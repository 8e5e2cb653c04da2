"""MLflow's scoring payloads."""

from fastapi import APIRouter

router = APIRouter(tags=["Peers' protocols"])
