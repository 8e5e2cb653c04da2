"""Scoring a whole file."""

from fastapi import APIRouter

router = APIRouter(tags=["Prediction"])
