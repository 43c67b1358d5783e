/* Read a `Call` of runtime/calls.py, whose fields come in the order of the formats here. */
#include "call.h"

enum { CALL_ARGUMENTS = 1, EXCHANGE_FIELDS = 12 };

static bool read_picks(PyObject *picks, side_rule *rule)
{
    rule->block_count = (int32_t)PyTuple_Size(picks);
    if (rule->block_count < 0 ||
        !(rule->picks = PyBytes_FromStringAndSize(NULL, 4 * (Py_ssize_t)rule->block_count)))
        return false;
    for (int32_t i = 0; i < rule->block_count; i++) {
        long pick = PyLong_AsLong(PyTuple_GET_ITEM(picks, i));
        if (pick < 0 || pick >= rule->cuts)
            return PyErr_BadArgument();
        ((int32_t *)PyBytes_AS_STRING(rule->picks))[i] = (int32_t)pick;
    }
    return true;
}

static bool read_side(PyObject *side, side_rule *rule)
{
    PyObject *picks, *views;
    if (side == Py_None)
        return true;
    if (!PyArg_Parse(side, "(iiipOiO)", &rule->origin, &rule->cuts, &rule->cutting, &rule->writes,
                     &picks, &rule->axis, &views))
        return false;
    if (rule->origin < 0 || rule->origin > 1 || rule->cuts < 0 || rule->cuts > 1 << 24 ||
        rule->axis < 0)
        return PyErr_BadArgument();
    rule->block_count = rule->cuts;
    if (rule->cutting == BOXES && !(rule->boxes = keep_boxes(views, rule->cuts)))
        return false;
    return picks == Py_None || read_picks(picks, rule);
}

static bool is_block(const Recipe *self, int side, int index)
{
    return index >= 0 && index < self->sides[side].block_count;
}

static bool read_exchange(Recipe *self, PyObject *exchange)
{
    PyObject *sides[2], *shifts, *twins;
    if (!PyArg_ParseTuple(exchange, "OOOiO!OnppOOp", &self->planner, sides, sides + 1, &self->lead,
                          &PyTuple_Type, &shifts, &twins, &self->alignment, &self->keeps_shape,
                          &self->open, &self->form, &self->ask_counts, &self->gives_counts) ||
        !read_side(sides[0], self->sides) || !read_side(sides[1], self->sides + 1) ||
        !PyArg_ParseTuple(shifts, "|ii", self->shifts, self->shifts + 1))
        return false;
    self->shift_count = (int)PyTuple_GET_SIZE(shifts);
    self->twins[0] = -1;
    if (twins != Py_None && !PyArg_Parse(twins, "(ii)", self->twins, self->twins + 1))
        return false;
    bool valid = self->lead == -1 || ((self->lead | 1) == 1 && is_block(self, self->lead, 0));
    valid &= twins == Py_None ||
             (is_block(self, 0, self->twins[0]) && is_block(self, 1, self->twins[1]));
    self->crosses =
        self->sides[0].cuts && self->sides[1].cuts && self->sides[0].axis != self->sides[1].axis;
    valid &= self->sides[0].cutting != SHUFFLED ||
             (self->ask_counts != Py_None && self->sides[0].cuts == self->sides[1].cuts);
    valid &= !self->crosses || twins != Py_None;
    for (int i = 0; i < self->shift_count; i++)
        valid &= is_block(self, self->shifts[i] > 0, abs(self->shifts[i]));
    return (valid && (!self->open || self->mode == BLOCKING)) || PyErr_BadArgument();
}

static bool is_plan_of_message(PyObject *object)
{
    return object == Py_None || (Py_IS_TYPE(object, &PlanType) && !((Plan *)object)->program);
}

static bool read_message(Recipe *self, PyObject *message)
{
    if (!PyArg_ParseTuple(message, "OOiiiOOOOS", &self->sends, &self->receives, &self->flags,
                          &self->first_partner, &self->partners, &self->any_source, &self->any_tag,
                          &self->nobody, &self->form, &self->annex))
        return false;
    self->annex_bytes =
        rd_contiguous(PyBytes_AS_STRING(self->annex), (size_t)PyBytes_GET_SIZE(self->annex));
    self->sides[0] = (side_rule){.cuts = 1, .cutting = FLAT, .block_count = 1};
    self->sides[1] = (side_rule){.cuts = 1, .cutting = FLAT, .block_count = 1, .writes = true};
    return (is_plan_of_message(self->sends) && is_plan_of_message(self->receives) &&
            (self->form != Py_None) == (self->result >= GIVES_ARRAY)) ||
           PyErr_BadArgument();
}

static bool read_call(Recipe *self, PyObject *call)
{
    PyObject *action, *given;
    if (!PyArg_ParseTuple(call, "O!O!iipOOOOOOO(HH)p", &PyTuple_Type, &action, &PyTuple_Type,
                          &given, &self->mode, &self->result, &self->repeats, &self->codec,
                          &self->before, &self->after, &self->wrap, &self->errors,
                          &self->request_type, &self->options, self->remarks, self->remarks + 1,
                          &self->roomy))
        return false;
    PyTypeObject *base = self->mode == PERSISTENT ? &RepeatableType : &RequestType;
    if (self->request_type == Py_None || self->mode == BLOCKING)
        self->request_type = (PyObject *)base;
    if (self->mode < 0 || self->mode >= MODES || PyTuple_GET_SIZE(given) != OPTIONS ||
        !PyTuple_Check(self->after) || !PyType_Check(self->request_type) ||
        !PyType_IsSubtype((PyTypeObject *)self->request_type, base))
        return PyErr_BadArgument();
    return (PyTuple_GET_SIZE(action) == EXCHANGE_FIELDS ? read_exchange : read_message)(self,
                                                                                        action);
}

Recipe *recipe_of(PyObject *call)
{
    Recipe *self = (Recipe *)RecipeType.tp_alloc(&RecipeType, 0);
    if (!self)
        return NULL;
    PyObject_GC_UnTrack(self); /* its parts are borrowed at first */
    bool fine = read_call(self, call);
#define OWN(name)                                                                                  \
    if (self->name == Py_None && &self->name != &self->any_source &&                               \
        &self->name != &self->any_tag)                                                             \
        self->name = NULL;                                                                         \
    Py_XINCREF(self->name);
    EACH_PART(OWN)
    PyObject_GC_Track(self);
    if (!fine)
        Py_CLEAR(self);
    return self;
}

PyObject *arguments_of(PyObject *call) { return PyTuple_GET_ITEM(call, CALL_ARGUMENTS); }

static int recipe_traverse(Recipe *self, visitproc visit, void *arg)
{
#define VISIT(name) Py_VISIT(self->name);
    EACH_PART(VISIT)
    for (int size = 0; self->planner && size <= RD_SIZE_CLASSES; size++)
        for (int form = 0; form <= MOST_SHIFTS; form++)
            Py_VISIT(self->plans[size][form]);
    return 0;
}

static void recipe_dealloc(Recipe *self)
{
    PyObject_GC_UnTrack(self);
    for (int size = 0; self->planner && size <= RD_SIZE_CLASSES; size++)
        for (int form = 0; form <= MOST_SHIFTS; form++)
            Py_XDECREF(self->plans[size][form]);
#define DROP(name) Py_XDECREF(self->name);
    EACH_PART(DROP)
    for (int side = 0; side < 2; side++) {
        Py_XDECREF(self->sides[side].picks);
        Py_XDECREF(self->sides[side].boxes);
    }
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject RecipeType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "roundel.engine._native.Recipe",
    .tp_basicsize = sizeof(Recipe),
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)recipe_traverse,
    .tp_dealloc = (destructor)recipe_dealloc,
};
