"""The Open Inference Protocol (KServe V2, REST)."""

from fastapi import APIRouter

router = APIRouter(tags=["Peers' protocols"])
