"""Adjacency partitions and bones, against the links that the published models list."""

import itertools

import numpy as np
import pytest
from plain_recipes import COCO_BONES, NTU_BONES
from scipy.sparse.csgraph import shortest_path
from support import assert_close

import mocax
from mocax.features.graph import bone_starts, get_adjacency

# For each joint, its neighbour towards the centre, which is its own.
OPENPOSE = [1, 1, 1, 2, 3, 1, 5, 6, 2, 8, 9, 5, 11, 12, 0, 0, 14, 15]
PUBLISHED = [
    ("kinect25", "st_gcn", NTU_BONES),
    ("kinect25", "tree", [*NTU_BONES[:21], 7, 7, 11, 11]),
    ("kinect20", "st_gcn", [1, 2, 2, 2, 2, 4, 5, 6, 2, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18]),
    ("coco17", "st_gcn", [*COCO_BONES[:11], 5, 6, *COCO_BONES[13:]]),
    ("coco18", "st_gcn", OPENPOSE),
]
every_graph = pytest.mark.parametrize(("name", "links", "inner"), PUBLISHED)


def inward_links(inner):
    links = np.zeros((len(inner), len(inner)))
    links[inner, range(len(inner))] = 1
    return links - np.diag(np.diag(links))


@every_graph
@pytest.mark.parametrize("max_hop", [1, 2])
def test_partitions_are_those_of_st_gcn(name, links, inner, max_hop):
    center = next(joint for joint, other in enumerate(inner) if joint == other)
    hops = shortest_path(inward_links(inner), directed=False)
    hops[hops > max_hop] = np.inf
    expected = np.zeros((2 * max_hop + 1, *hops.shape))
    for source, target in itertools.product(range(len(inner)), repeat=2):
        if (hop := hops[source, target]) <= max_hop:
            part = 2 * int(hop) - (hop > 0 and hops[source, center] >= hops[target, center])
            expected[part, source, target] = 1 / np.isfinite(hops[:, target]).sum()

    def ours(partition):
        return get_adjacency(mocax.ready_skeleton(name), partition, links=links, max_hop=max_hop)

    assert ours("spatial").dtype == np.float32
    assert_close(ours("spatial"), expected, 1e-7)
    assert_close(ours("distance"), [expected[0], *(expected[1::2] + expected[2::2])], 1e-7)
    assert_close(ours("uniform"), expected.sum(axis=0, keepdims=True), 1e-7)


@every_graph
def test_directed_partitions_are_those_of_ctr_gcn_and_pyskl(name, links, inner):
    inward = inward_links(inner)
    expected = [np.eye(len(inner)), inward, inward.T / np.maximum(inward.sum(axis=1), 1)]
    assert_close(get_adjacency(mocax.ready_skeleton(name), "directed", links=links), expected, 1e-7)


def test_any_rig_has_a_graph_about_any_centre():
    rig = mocax.ready_skeleton("smpl22")
    assert np.array_equal(get_adjacency(rig), get_adjacency(rig, center="spine3"))
    assert_close(
        get_adjacency(rig, "directed", center=0)[1], inward_links([0, *rig.parents[1:]]), 0
    )
    chain = mocax.Skeleton.from_parents(["a", "b", "c"], [-1, 0, 1])
    assert_close(get_adjacency(chain, "directed")[1], inward_links([0, 0, 1]), 0)


def test_bones_are_the_published_ones_or_else_the_trees():
    assert bone_starts(mocax.kinect_skeleton()) == NTU_BONES
    assert bone_starts(mocax.ready_skeleton("coco17")) == COCO_BONES
    assert bone_starts(mocax.ready_skeleton("coco18")) == [0, 0, *OPENPOSE[2:]]


@pytest.mark.parametrize(
    "options",
    [{"partition": "agcn"}, {"links": "ntu"}, {"center": 25}, {"center": -1}, {"max_hop": 0}],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        get_adjacency(mocax.kinect_skeleton(), **options)
